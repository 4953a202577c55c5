// The daemon's side of one gRPC call. A unary call is a stream with one message in each direction.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "core/async/future.h"
#include "daemon/cluster/peer_query.h"
#include "google/protobuf/message_lite.h"

namespace daglane::daemon {

// Thread-safe, and no method blocks. Callbacks run on gRPC's threads, or if the call is over,
// before the method returns.
class ServerCall {
 public:
  using Message = google::protobuf::MessageLite;

  virtual ~ServerCall() = default;

  // kThisNode if the caller is another daemon.
  virtual Reach reach() const = 0;
  // The name under which the caller answers heartbeats, or empty if it does not.
  virtual const std::string& caller() const = 0;

  // Gives the next request, or nothing if there are no more. One read at a time may be waiting.
  template <class Request, class OnRequest>
  void Read(OnRequest on_request) {
    auto request = std::make_unique<Request>();
    Message& into = *request;
    Read(into, [request = std::move(request), on_request = std::move(on_request)](bool ok) mutable {
      on_request(ok ? std::optional(std::move(*request)) : std::nullopt);
    });
  }

  // Copies the response, and sends it after the earlier ones. `on_written` is called once it has
  // been sent or the call is over.
  virtual void Write(const Message& response, Callback on_written = nullptr) = 0;

  // Whether a Write would be dropped.
  virtual bool is_finishing() = 0;

  // These end the call after what has been written. Only the first does anything.
  virtual void Finish(const absl::Status& status) = 0;
  virtual void FinishWith(const Message& last_response) = 0;

  // Ends it at once, as if the caller had cancelled it.
  virtual void Cancel() = 0;

  // Has `on_over` called once the call has finished or been cancelled. Call this once, before the
  // handler returns.
  virtual void WhenOver(Callback on_over) = 0;

 private:
  virtual void Read(Message& into, absl::AnyInvocable<void(bool ok)> on_read) = 0;
};

using ServerCallPtr = std::shared_ptr<ServerCall>;

// What a caller's token allows.
enum class Role {
  kOwner,
  // It has the execute token, and may only execute published graphs and ask about those.
  kExecutor,
};

// gRPC's threads call a method's handler with each new call.
struct RpcHandler {
  using Handle = std::function<void(const ServerCallPtr&)>;

  const char* path;
  Handle handle;
  // It serves the callers that have the execute token. If it is null, those are refused.
  Handle handle_for_executor;
};

// For a method that is the same to either role.
inline RpcHandler OpenToExecutors(RpcHandler handler) {
  handler.handle_for_executor = handler.handle;
  return handler;
}

// Runs `work` on one of gRPC's threads. It is for copying a large request or response, which must
// hold up neither the control loop nor a data thread.
void RunOnRpcThread(Callback work);

// A callback that calls a method of a shared object, and does nothing once that has gone.
template <class Object, class Method, class... Bound>
auto Weakly(Object* object, Method method, Bound... bound) {
  return [weak = object->weak_from_this(), method, bound...](auto... arguments) {
    if (const auto self = weak.lock()) std::invoke(method, self, bound..., std::move(arguments)...);
  };
}

// Read and Write, for a coroutine.
template <class Request>
Async<std::optional<Request>> Receive(ServerCall& call) {
  const Future<std::optional<Request>> request;
  call.Read<Request>(request.Setter());
  co_await request.Wait();
  co_return std::move(request.value());
}

inline Async<> Send(ServerCall& call, const ServerCall::Message& response) {
  const Future<bool> written;
  call.Write(response, [set = written.Setter()] { set(true); });
  co_await written.Wait();
}

}  // namespace daglane::daemon
