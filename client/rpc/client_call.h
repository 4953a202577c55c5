// The caller's side of one gRPC call, unary or streaming, on gRPC's callback API.
#pragma once

#include <memory>
#include <optional>

#include "client/rpc/connection.h"
#include "client/rpc/methods.h"
#include "core/async/event_loop.h"

namespace daglane::rpc {

using Message = google::protobuf::MessageLite;

// The time limit of a unary call, and of one that waits for constructors, which may be loading a
// large model. A stream has none.
using TimeLimit = std::optional<std::chrono::milliseconds>;
inline constexpr std::chrono::seconds kCallLimit(30);
inline constexpr std::chrono::hours kStartLimit(1);

// Thread-safe, and no method blocks. The call goes on until it ends, even if nobody holds this.
class ClientCall {
 public:
  // gRPC's threads call `on_response` with each response in turn, and then `on_end` with the call's
  // status.
  template <class Request, class Response, class OnResponse>
  static std::shared_ptr<ClientCall> Start(const client::Connection& connection,
                                           Method<Request, Response> method, TimeLimit limit,
                                           OnResponse on_response,
                                           absl::AnyInvocable<void(absl::Status)> on_end) {
    auto typed = [on_response = std::move(on_response)](Message& response) mutable {
      on_response(std::move(static_cast<Response&>(response)));
    };
    return Start(connection, method.path, method.lane, limit,
                 {std::make_unique<Response>(), std::move(typed), std::move(on_end)});
  }

  virtual ~ClientCall() = default;

  // Copies the request, and sends it after the earlier ones. `on_written` is called once it has
  // been sent or the call is over, possibly before this returns.
  virtual void Write(const Message& request, Callback on_written = nullptr) = 0;
  // Tells the daemon that nothing follows what has been written.
  virtual void WritesDone() = 0;
  virtual void Cancel() = 0;
  // The same, and `cause` is then its status.
  virtual void Fail(const absl::Status& cause) = 0;

 protected:
  struct Handlers {
    // Each response is parsed into this.
    std::unique_ptr<Message> response;
    absl::AnyInvocable<void(Message&)> on_response;
    absl::AnyInvocable<void(absl::Status)> on_end;
  };

 private:
  static std::shared_ptr<ClientCall> Start(const client::Connection& connection, const char* path,
                                           Lane lane, TimeLimit limit, Handlers handlers);
};

}  // namespace daglane::rpc
