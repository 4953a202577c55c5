// A gRPC call for a thread that waits for it.
#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "absl/base/thread_annotations.h"
#include "client/rpc/client_call.h"
#include "core/base/cancellation.h"
#include "core/base/status.h"

namespace daglane::rpc {

// For one thread. Each wait fails with kCancelled if the thread's CancellationScope says so.
// Destroying it cancels the call.
template <class Request, class Response>
class BlockingCall {
 public:
  BlockingCall(const client::Connection& connection, Method<Request, Response> method,
               TimeLimit limit = std::nullopt)
      : connection_(connection) {
    auto on_response = [state = state_](Response response) {
      const absl::MutexLock lock(state->mutex);
      state->responses.push_back(std::move(response));
    };
    auto on_end = [state = state_](absl::Status status) {
      const absl::MutexLock lock(state->mutex);
      state->status = std::move(status);
      state->has_ended = true;
    };
    call_ = ClientCall::Start(connection, method, limit, on_response, on_end);
  }
  BlockingCall(const BlockingCall&) = delete;
  BlockingCall& operator=(const BlockingCall&) = delete;

  ~BlockingCall() {
    if (call_ != nullptr) call_->Cancel();
  }

  // Waits until the previous request has been sent, and starts to send this one.
  absl::Status Write(const Request& request) {
    RETURN_IF_ERROR(AwaitUnlessCancelled(state_->mutex, absl::Condition(&state_->can_write)));
    {
      const absl::MutexLock lock(state_->mutex);
      if (state_->has_ended) return connection_.StreamEnded(state_->status);
      state_->can_write = false;
    }
    call_->Write(request, [state = state_] {
      const absl::MutexLock lock(state->mutex);
      state->can_write = true;
    });
    return absl::OkStatus();
  }

  // The next response, or the reason why there is none.
  absl::StatusOr<Response> Read() {
    RETURN_IF_ERROR(
        AwaitUnlessCancelled(state_->mutex, absl::Condition(state_.get(), &State::CanRead)));
    const absl::MutexLock lock(state_->mutex);
    if (state_->responses.empty()) return connection_.StreamEnded(state_->status);
    Response response = std::move(state_->responses.front());
    state_->responses.pop_front();
    return response;
  }

  // Makes the whole of a unary call.
  absl::StatusOr<Response> Unary(const Request& request) {
    SendOnly(request);
    return Result();
  }

  // These are its two halves.
  void SendOnly(const Request& request) {
    call_->Write(request);
    call_->WritesDone();
  }
  absl::StatusOr<Response> Result() {
    RETURN_IF_ERROR(AwaitUnlessCancelled(state_->mutex, absl::Condition(&state_->has_ended)));
    if (const absl::MutexLock lock(state_->mutex); !state_->status.ok()) return state_->status;
    return Read();
  }

  // Lets the call go on after this object has been destroyed.
  void Detach() { call_.reset(); }

 private:
  struct State {
    bool CanRead() const ABSL_SHARED_LOCKS_REQUIRED(mutex) {
      return !responses.empty() || has_ended;
    }

    absl::Mutex mutex;
    std::deque<Response> responses ABSL_GUARDED_BY(mutex);
    absl::Status status ABSL_GUARDED_BY(mutex);
    bool has_ended ABSL_GUARDED_BY(mutex) = false;
    bool can_write ABSL_GUARDED_BY(mutex) = true;
  };

  const client::Connection connection_;
  const std::shared_ptr<State> state_ = std::make_shared<State>();
  std::shared_ptr<ClientCall> call_;
};

}  // namespace daglane::rpc
