#include "core/value/proto_codec.h"
#include "daemon/api/service.h"
#include "daemon/cluster/peer_methods.h"

namespace daglane::daemon {
namespace {

Async<absl::StatusOr<internal::Inventory>> Survey(Registry& registry, internal::Nothing /*request*/,
                                                  Reach /*reach*/) {
  CO_RETURN_IF_ERROR(registry.gate()->CheckOpen());
  co_return registry.TakeInventory();
}

Async<absl::Status> RunPart(Registry& registry, ServerCall& call) {
  std::optional<internal::Order> order = co_await Receive<internal::Order>(call);
  if (call.reach() != Reach::kThisNode || !order || !order->has_start())
    co_return BadArgument("only a daemon may run a part, and it must first send a node plan.");
  CO_ASSIGN_OR_RETURN(const SessionPtr session, registry.FindSession(order->start().session()));
  LocalPart part(registry.resources(), session ? session->echo() : nullptr, nullptr,
                 [&call](const internal::Report& report) { call.Write(report); });
  do {
    part.Send(*std::move(order));
    order = co_await Receive<internal::Order>(call);
  } while (order && !order->has_start());
  part.Close();
  co_await part.Join();
  co_return absl::OkStatus();
}

Async<absl::Status> ServeCalls(Registry& registry, ServerCall& call) {
  std::optional<internal::CallsRequest> request = co_await Receive<internal::CallsRequest>(call);
  if (call.reach() != Reach::kThisNode || !request)
    co_return BadArgument("only a daemon may ask for a connection, and it must name an actor.");
  auto notify = [&call](internal::CallsState state, const Value& error, const Descriptors&) {
    internal::CallsReport report;
    report.set_state(state);
    if (state == internal::CALLS_ENDED) ErrorToProto(error, report.mutable_error());
    call.Write(report);
  };
  AsyncScope serving;
  serving.Spawn(registry.calls().ServePeer(*std::move(request), notify));
  request = co_await Receive<internal::CallsRequest>(call);
  co_return absl::OkStatus();
}

Async<absl::Status> JoinProcessGroup(Registry& registry, ServerCall& call) {
  std::optional<internal::GroupMessage> message = co_await Receive<internal::GroupMessage>(call);
  if (call.reach() != Reach::kThisNode || !message || !message->has_join())
    co_return BadArgument("only a daemon may join a process group, and it must first name a rank.");
  const Rendezvous::Link link = registry.process_groups().LinkTo(
      message->join(), [&call](const internal::GroupMessage& reply) { call.Write(reply); });
  do {
    link.Send(*message);
    message = co_await Receive<internal::GroupMessage>(call);
  } while (message);
  co_return absl::OkStatus();
}

}  // namespace

std::vector<RpcHandler> PeerService(ControlDispatcher& dispatcher, Registry& registry) {
  return {dispatcher.Unary(rpc::kSurvey, std::bind_front(Survey, std::ref(registry))),
          dispatcher.Stream(rpc::kRunPart, std::bind_front(RunPart, std::ref(registry))),
          dispatcher.Stream(rpc::kServeCalls, std::bind_front(ServeCalls, std::ref(registry))),
          dispatcher.Stream(rpc::kJoinProcessGroup,
                            std::bind_front(JoinProcessGroup, std::ref(registry)))};
}

}  // namespace daglane::daemon
