// The OpenSession call. The session lasts as long as the call does, and the call carries the lines
// that the session's actors print.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "client/rpc/client_call.h"
#include "core/async/stderr_writer.h"

namespace daglane::client {

// Thread-safe. Destroying it cancels the call.
class SessionStream {
 public:
  // The lines go to `printer`. If that is null, they wait for NextLines.
  SessionStream(const Connection& connection, std::shared_ptr<StderrWriter> printer);
  ~SessionStream() { call_->Cancel(); }

  // Waits for the daemon's first response.
  absl::StatusOr<v1::OpenSessionResponse> AwaitGreeting() const;

  // Waits for more lines. There are none once the session has ended.
  std::optional<std::string> NextLines() const;

  // Has one of gRPC's threads call `on_broken` if the call fails from now on, as it does when the
  // daemon stops answering.
  void WhenBroken(std::function<void(const absl::Status&)> on_broken) const;

  // Asks the daemon to end the session, and waits until it has, or the thread's CancellationScope
  // gives up.
  void Close() const;

 private:
  struct State;

  const std::shared_ptr<State> state_;
  const std::shared_ptr<rpc::ClientCall> call_;
};

}  // namespace daglane::client
