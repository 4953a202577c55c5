// Hands calls from gRPC's threads to coroutines on the control loop.
#pragma once

#include <map>
#include <memory>

#include "client/rpc/methods.h"
#include "daemon/api/server_call.h"
#include "daemon/base/threads.h"

namespace daglane::daemon {

// It belongs to the control loop. The handlers that it makes may outlive it, and then do nothing.
// A call's coroutine is cancelled as soon as the call is.
class ControlDispatcher {
 public:
  using Serve = std::function<Async<absl::Status>(ServerCall&)>;

  // The call finishes with the status that `serve` returns.
  template <class Request, class Response>
  RpcHandler Stream(rpc::Method<Request, Response> method, const Serve& serve) {
    return {method.path, [start = start_, end = end_, serve](const ServerCallPtr& call) {
              start(call, serve);
              call->WhenOver([end, call] { end(call); });
            }};
  }

  // `serve(request, reach)` is a coroutine that returns a StatusOr of the response.
  template <class Request, class Response, class Function>
  RpcHandler Unary(rpc::Method<Request, Response> method, Function serve) {
    const UnaryServe<Request, Response> typed = std::move(serve);
    return Stream(method, [typed](ServerCall& call) { return ServeUnary(call, typed); });
  }

  // Returns a function with which any thread can start a coroutine that belongs to no call.
  using Start = std::function<Async<>()>;
  std::function<void(Start)> Spawner() {
    return guard_.Wrap([this](Start start) { scope_.Spawn(KeepWhileRunning(std::move(start))); });
  }

 private:
  template <class Request, class Response>
  using UnaryServe = std::function<Async<absl::StatusOr<Response>>(Request, Reach)>;

  template <class Request, class Response>
  static Async<absl::Status> ServeUnary(ServerCall& call, UnaryServe<Request, Response> serve) {
    std::optional<Request> request = co_await Receive<Request>(call);
    if (!request) co_return BadArgument("the call has no request.");
    CO_ASSIGN_OR_RETURN(const Response response, co_await serve(*std::move(request), call.reach()));
    call.FinishWith(response);
    co_return absl::OkStatus();
  }

  static Async<> Run(ServerCallPtr call, Serve serve) {
    const absl::Status status = co_await CatchExceptions(serve(*call));
    call->Finish(status);
  }

  static Async<> KeepWhileRunning(Start start) { co_await start(); }

  CallbackGuard guard_;
  const std::function<void(ServerCallPtr, Serve)> start_ =
      guard_.Wrap([this](const ServerCallPtr& call, Serve serve) {
        calls_[call].Spawn(Run(call, std::move(serve)));
      });
  const std::function<void(ServerCallPtr)> end_ =
      guard_.Wrap([this](const ServerCallPtr& call) { calls_.erase(call); });
  std::map<ServerCallPtr, AsyncScope> calls_;
  AsyncScope scope_;
};

}  // namespace daglane::daemon
