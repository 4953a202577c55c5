// Gets a local client its connections to actors' workers, through the attach socket.
#pragma once

#include <map>
#include <memory>

#include "client/rpc/daemon_stub.h"
#include "feeder/call_backend.h"
#include "transport/ipc/async_control_socket.h"

namespace daglane::client {

// Any thread may call OptionsFor. The rest runs on the session's background loop.
class CallConnector {
 public:
  CallConnector(EventLoop loop, std::shared_ptr<stream::Poller> poller)
      : loop_(std::move(loop)), poller_(std::move(poller)) {}

  // All but what concerns the order of calls.
  CallBackendOptions OptionsFor(const Target& actor);

  void Start(AsyncControlSocket& socket);
  void OnNews(uint64_t connection, internal::CallsState state, Frame frame);
  // Fails every connection, now and from now on.
  void OnDaemonGone(const Value& error);

 private:
  void Connect(uint64_t connection, const Target& actor, std::shared_ptr<Doorbell> doorbell,
               CallsListener listener);
  void Disconnect(uint64_t connection);

  const EventLoop loop_;
  const std::shared_ptr<stream::Poller> poller_;
  std::atomic<uint64_t> num_connections_ = 0;
  AsyncControlSocket* socket_ = nullptr;
  std::map<uint64_t, CallsListener> listeners_;
  Value daemon_error_;
  AsyncScope scope_;
};

}  // namespace daglane::client
