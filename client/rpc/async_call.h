// A gRPC call for a coroutine.
#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "client/rpc/client_call.h"
#include "core/async/async.h"

namespace daglane::rpc {

// It belongs to the loop on which it was made. Destroying it cancels the call.
template <class Request, class Response>
class AsyncCall {
 public:
  // Opens a stream.
  AsyncCall(const client::Connection& connection, Method<Request, Response> method,
            TimeLimit limit = std::nullopt)
      : connection_(connection),
        call_(ClientCall::Start(connection, method, limit, guard_.Wrap([this](Response response) {
          responses_.push_back(std::move(response));
          changed_.NotifyAll();
        }),
                                guard_.Wrap([this](absl::Status status) {
                                  status_ = std::move(status);
                                  changed_.NotifyAll();
                                }))) {}

  // Starts a unary call.
  AsyncCall(const client::Connection& connection, Method<Request, Response> method,
            const Request& request, TimeLimit limit = kCallLimit)
      : AsyncCall(connection, method, limit) {
    call_->Write(request);
    call_->WritesDone();
  }

  ~AsyncCall() { call_->Cancel(); }

  // For writing, which any thread may do.
  const std::shared_ptr<ClientCall>& writer() const { return call_; }

  bool has_ended() const { return status_.has_value(); }

  // The next response, or the reason why there is none.
  Async<absl::StatusOr<Response>> Read() {
    co_await changed_.Until([this] { return !responses_.empty() || status_; });
    if (responses_.empty()) co_return connection_.StreamEnded(*status_);
    Response response = std::move(responses_.front());
    responses_.pop_front();
    co_return response;
  }

  // The response of a unary call.
  Async<absl::StatusOr<Response>> Result() {
    co_await changed_.Until([this] { return status_.has_value(); });
    CO_RETURN_IF_ERROR(*status_);
    co_return co_await Read();
  }

 private:
  const client::Connection connection_;
  std::deque<Response> responses_;
  std::optional<absl::Status> status_;
  AsyncCondition changed_;
  CallbackGuard guard_;
  const std::shared_ptr<ClientCall> call_;
};

template <class Request, class Response>
Async<absl::StatusOr<Response>> Call(const client::Connection& connection,
                                     Method<Request, Response> method, const Request& request,
                                     TimeLimit limit = kCallLimit) {
  AsyncCall call(connection, method, request, limit);
  co_return co_await call.Result();
}

}  // namespace daglane::rpc
