// Gets a local client its connections to actors' workers and to published graphs, through the
// attach socket.
#pragma once

#include <map>
#include <memory>

#include "client/rpc/daemon_stub.h"
#include "feeder/call_backend.h"
#include "transport/ipc/async_control_socket.h"

namespace daglane::client {

// Any thread may call the methods before Start. The rest runs on the session's background loop.
class Connector {
 public:
  // One connection. Any thread may use it, and destroying it closes the connection.
  class Lease {
   public:
    Lease(Connector& connector, uint64_t connection)
        : connector_(connector), loop_(connector.loop_), connection_(connection) {}
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    void Send(internal::ClientMessage message) const;

   private:
    // It exists for as long as the loop runs.
    Connector& connector_;
    const EventLoop loop_;
    const uint64_t connection_;
  };

  Connector(EventLoop loop, std::shared_ptr<stream::Poller> poller)
      : loop_(std::move(loop)), poller_(std::move(poller)) {}

  // All but what concerns the order of calls.
  CallBackendOptions OptionsFor(const Target& actor);
  std::unique_ptr<Lease> ConnectGraph(internal::ConnectGraph graph, CallsListener listener);

  void Start(AsyncControlSocket& socket);
  void OnNews(uint64_t connection, internal::CallsState state, Frame frame);
  // Fails the connections to graphs, which unlike calls need a daemon that answers.
  void OnDaemonSilent(const Value& error);
  // Fails every connection, now and from now on.
  void OnDaemonGone(const Value& error);

 private:
  struct Listening {
    CallsListener listener;
    bool is_graph;
  };

  std::unique_ptr<Lease> Connect(internal::ClientMessage request, Descriptors descriptors,
                                 CallsListener listener);
  void Send(uint64_t connection, internal::ClientMessage message, Descriptors descriptors = {});

  const EventLoop loop_;
  const std::shared_ptr<stream::Poller> poller_;
  std::atomic<uint64_t> num_connections_ = 0;
  AsyncControlSocket* socket_ = nullptr;
  std::map<uint64_t, Listening> connections_;
  Value daemon_error_;
  AsyncScope scope_;
};

}  // namespace daglane::client
