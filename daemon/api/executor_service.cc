#include "daemon/api/executor_service.h"

#include "daemon/api/cluster_lookup.h"
#include "daemon/api/execute_request.h"

namespace daglane::daemon {
namespace {

// A client takes the makers of outputs from its plan, so each output gets a task of its own name.
v1::Plan SignaturePlanOf(const v1::Plan& whole) {
  v1::Plan plan;
  plan.set_name(whole.name());
  plan.set_client_node(whole.client_node());
  plan.set_is_serving(whole.is_serving());
  *plan.mutable_options() = whole.options();
  plan.add_actors()->set_name(whole.name());
  plan.mutable_actors(0)->set_node(whole.client_node());
  auto add_value = [&](int position) {
    const v1::PlannedValue& original = whole.values(position);
    v1::PlannedValue& value = *plan.add_values();
    value.set_name(original.name());
    value.set_dtype(original.dtype());
    if (original.has_shape()) *value.mutable_shape() = original.shape();
    return plan.values_size() - 1;
  };
  for (const int input : whole.inputs()) plan.add_inputs(add_value(input));
  const auto num_outputs = static_cast<int>(client::Signature::Of(whole).outputs.size());
  for (int i = 0; i < num_outputs; ++i) {
    plan.add_outputs(add_value(whole.outputs(i)));
    v1::PlannedTask& task = *plan.add_tasks();
    task.set_name(plan.values(plan.outputs(i)).name());
    task.add_results(plan.outputs(i));
  }
  if (whole.has_steps()) plan.mutable_steps()->set_num_outputs(num_outputs);
  return plan;
}

}  // namespace

Async<absl::StatusOr<v1::DescribeResponse>> DescribeSignature(Registry& registry,
                                                              v1::DescribeRequest request,
                                                              Reach reach) {
  ClusterLookup lookup(registry, reach);
  const absl::StatusOr<v1::DescribeResponse> found = co_await lookup.Describe(request);
  if (!found.ok() && !absl::IsNotFound(found.status())) co_return found.status();
  if (!found.ok() || !found->graph().published()) co_return NoPublishedGraph(request.name());
  v1::DescribeResponse response;
  v1::GraphInfo& graph = *response.mutable_graph();
  graph.set_name(found->graph().name());
  graph.set_state(found->graph().state());
  graph.set_published(true);
  graph.set_instance(found->graph().instance());
  graph.set_version(found->graph().version());
  graph.set_node(found->graph().node());
  if (found->has_plan()) *response.mutable_plan() = SignaturePlanOf(found->plan());
  co_return response;
}

Async<absl::Status> OpenEmptySession(Registry& registry, ServerCall& call) {
  CO_RETURN_IF_ERROR(registry.gate()->CheckOpen());
  call.Write(v1::OpenSessionResponse());
  std::optional<v1::OpenSessionRequest> ignored;
  do {
    ignored = co_await Receive<v1::OpenSessionRequest>(call);
  } while (ignored);
  co_return absl::OkStatus();
}

}  // namespace daglane::daemon
