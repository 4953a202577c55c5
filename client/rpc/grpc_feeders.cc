#include "client/rpc/grpc_feeders.h"

#include <limits>

#include "client/rpc/grpc_backend.h"
#include "core/base/limits.h"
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
                                                  Signature signature) {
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
  return FeedThroughStream(std::move(signature), rpc, std::move(write));
}

absl::StatusOr<std::shared_ptr<Feeder>> FeedActor(const DaemonStub& rpc, Target actor) {
  Signature signature{.subject = "actor " + Quote(actor.name),
                      .inputs = {{"method"}, {"keywords"}},
                      .variadic = true,
                      .outputs = {{"result", "an ordinary call on node " + Printable(actor.node)}},
                      .max_inflight = kMaxInflight,
                      .max_unfetched_bytes = std::numeric_limits<uint64_t>::max(),
                      .long_wait = kDefaultLongWait};
  auto write = [actor = std::move(actor)](std::span<const Value> parts,
                                          const ToProtoOptions& options,
                                          v1::ExecuteRequest& request) {
    request.set_instance(actor.instance);
    request.set_node(actor.node);
    return WriteCall(actor.name, parts, options, *request.mutable_call());
  };
  return FeedThroughStream(std::move(signature), rpc, std::move(write));
}

}  // namespace daglane::client
