// A local client's end of the attach socket. On it the daemon hands over the channels of the
// client's graphs and its connections to actors and published graphs, and says when one of them
// restarts, drains or ends.
//
// The socket also tells the daemon which process the client is, so that the session ends with that
// process even if a forked child holds its connections open.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "client/connector.h"
#include "client/rpc/daemon_stub.h"
#include "daglane/internal/control.pb.h"
#include "feeder/channel_backend.h"
#include "transport/ipc/async_control_socket.h"

namespace daglane::client {

// Any thread may call the public methods. The rest runs on the session's background loop, which
// must have stopped before this is destroyed.
class AttachClient {
 public:
  // Fails if this process cannot share memory with the daemon. It cannot from another machine, from
  // another network namespace, or if the daemon is of a release whose channels differ.
  static absl::StatusOr<std::unique_ptr<AttachClient>> Connect(
      const EventLoop& loop, const DaemonStub& rpc, const v1::OpenSessionResponse& greeting);
  ~AttachClient();

  // Returns the feeder of one of the session's graphs, once the graph can execute. Call Detach
  // afterwards, even if this fails. `options` needs no `relay` or deployment.
  absl::StatusOr<std::shared_ptr<Feeder>> Attach(const Target& graph,
                                                 std::shared_ptr<const v1::Plan> plan,
                                                 ChannelBackendOptions options);
  void Detach(const Target& graph);

  Connector& connector() { return connector_; }

 private:
  struct Graph;

  AttachClient(EventLoop loop, Connection connection, std::chrono::milliseconds peer_timeout,
               std::shared_ptr<stream::Poller> poller);

  void Send(const Target& graph, internal::FeederMessage message);
  void AskForWiring(const Target& graph);
  void ReportDrained(const Target& graph);
  Async<> FollowUpdates();
  void HandleUpdate(Graph& graph, const internal::GraphUpdate& update, Frame frame);
  absl::Status OpenChannels(Graph& graph, const internal::GraphUpdate& update, Frame frame);
  Async<> Drain(Graph& graph, Value refusal);
  Async<> SuspendWhenIdle(Graph& graph);
  Async<> PingWhileGraphsSpanNodes();

  const EventLoop loop_;
  const Connection connection_;
  const std::chrono::milliseconds ping_interval_;

  std::optional<AsyncControlSocket> socket_;
  Connector connector_;
  bool daemon_has_gone_ = false;
  // By instance.
  std::map<uint32_t, std::unique_ptr<Graph>> graphs_;
  AsyncCondition graph_added_;
  AsyncScope scope_;
};

}  // namespace daglane::client
