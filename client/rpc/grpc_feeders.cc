#include "client/rpc/grpc_feeders.h"

#include "client/rpc/client_call.h"
#include "client/rpc/grpc_backend.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace daglane::client {
namespace {

absl::Status WriteCall(std::string_view actor, std::span<const Value> parts,
                       const ToProtoOptions& options, v1::Call& call) {
  call.set_actor(actor);
  call.set_method(ToUtf8(parts[0].AsString()));
  const std::span<const Value> keywords = parts[1].AsList();
  for (const Value& arg : parts.subspan(2, parts.size() - 2 - keywords.size())) {
    RETURN_IF_ERROR(ToProto(arg, call.add_args(), options));
  }
  for (size_t i = 0; i < keywords.size(); ++i) {
    v1::Value::Map::Entry& entry = *call.mutable_kwargs()->add_entries();
    entry.set_key(ToUtf8(keywords[i].AsString()));
    RETURN_IF_ERROR(ToProto(parts.last(keywords.size())[i], entry.mutable_value(), options));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::shared_ptr<Feeder>> FeedGraph(const DaemonStub& rpc, Target graph,
                                                  Signature signature,
                                                  std::shared_ptr<SubmissionOrder> order,
                                                  SubmissionOrder::Source::Options source) {
  auto write = [graph = std::move(graph), declared = signature.inputs](
                   std::span<const Value> inputs, const ToProtoOptions& options,
                   v1::ExecuteRequest& request) {
    request.set_graph(graph.name);
    request.set_instance(graph.instance);
    request.set_node(graph.node);
    for (size_t i = 0; i < declared.size(); ++i) {
      const std::string& input = declared[i].name;
      const absl::Status written = ToProto(inputs[i], &(*request.mutable_inputs())[input], options);
      if (!written.ok()) return Within("the input " + Quote(input), written);
    }
    return absl::OkStatus();
  };
  return FeedThroughStream(std::move(signature), rpc, std::move(write), std::move(order),
                           std::move(source));
}

absl::StatusOr<std::shared_ptr<Feeder>> FeedActor(const DaemonStub& rpc, Target actor,
                                                  std::shared_ptr<SubmissionOrder> order) {
  Signature signature = Signature::OfActor(actor.name, actor.node);
  SubmissionOrder::Source::Options source = SourceOfCalls(rpc.connection(), actor);
  auto write = [actor = std::move(actor)](std::span<const Value> parts,
                                          const ToProtoOptions& options,
                                          v1::ExecuteRequest& request) {
    request.set_instance(actor.instance);
    request.set_node(actor.node);
    if (parts[0].is_null()) {
      request.set_fence(true);
      request.mutable_call()->set_actor(actor.name);
      return absl::OkStatus();
    }
    return WriteCall(actor.name, parts, options, *request.mutable_call());
  };
  return FeedThroughStream(std::move(signature), rpc, std::move(write), std::move(order),
                           std::move(source));
}

SubmissionOrder::Source::Options SourceOfCalls(const Connection& daemon, const Target& actor) {
  auto send_fence = [daemon, actor](const Ticket& ticket) {
    v1::ExecuteRequest fence;
    fence.set_fence(true);
    fence.mutable_call()->set_actor(actor.name);
    fence.set_instance(actor.instance);
    fence.set_node(actor.node);
    ticket.AppendTo(*fence.mutable_ticket());
    // If this fails, the actor or its daemon has gone, and so have the executions that would wait.
    const std::shared_ptr<rpc::ClientCall> call = rpc::ClientCall::Start(
        daemon, rpc::kExecute, std::nullopt, [](const v1::ExecuteResponse& /*response*/) {},
        [](const absl::Status& /*status*/) {});
    call->Write(fence);
    call->WritesDone();
  };
  return {.route = SubmissionOrder::Route::kCalls,
          .actors = {actor.name},
          .instance = actor.instance,
          .on_lost = std::move(send_fence)};
}

}  // namespace daglane::client
