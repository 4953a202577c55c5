// The control loop's part in one local client's connection to a published graph. It makes the
// channels, passes on what the client says of its requests, and says when the graph has ended.
#pragma once

#include "daemon/coordinator/call_connection.h"
#include "daemon/coordinator/local_caller.h"
#include "daemon/coordinator/registry.h"

namespace daglane::daemon {

// It belongs to the control loop. Destroying it closes the connection, and the executions that have
// started then still finish.
class GraphConnection {
 public:
  GraphConnection(Registry& registry, internal::ConnectGraph request,
                  CallConnection::Notify notify);
  GraphConnection(const GraphConnection&) = delete;
  GraphConnection& operator=(const GraphConnection&) = delete;
  ~GraphConnection();

  // A `release` or a `cancel`.
  void OnMessage(const internal::ClientMessage& message) const;

 private:
  Async<> Serve(Registry& registry, internal::ConnectGraph request);
  Async<absl::Status> Open(Registry& registry, const internal::ConnectGraph& request);

  const CallConnection::Notify notify_;
  // The error with which the graph has ended.
  const Future<Value> ended_;
  // Null unless it is open.
  std::shared_ptr<LocalCaller> caller_;
  AsyncScope scope_;
};

}  // namespace daglane::daemon
