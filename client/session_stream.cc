#include "client/session_stream.h"

#include "core/base/cancellation.h"
#include "core/base/status.h"

namespace daglane::client {

struct SessionStream::State {
  explicit State(std::shared_ptr<StderrWriter> destination) : printer(std::move(destination)) {}

  void OnResponse(v1::OpenSessionResponse response) {
    const absl::MutexLock lock(mutex);
    if (!greeting) {
      greeting = std::move(response);
    } else if (printer != nullptr) {
      printer->Write(response.log());
    } else {
      lines.Add(response.log());
    }
  }

  void OnEnd(absl::Status cause) {
    const absl::MutexLock lock(mutex);
    if (on_broken != nullptr) std::exchange(on_broken, nullptr)(cause);
    ending = std::move(cause);
    printer.reset();
  }

  bool HasEnded() const ABSL_SHARED_LOCKS_REQUIRED(mutex) { return !ending.ok(); }
  bool HasAnswered() const ABSL_SHARED_LOCKS_REQUIRED(mutex) { return greeting || HasEnded(); }
  bool CanRead() const ABSL_SHARED_LOCKS_REQUIRED(mutex) { return !lines.empty() || HasEnded(); }

  absl::Mutex mutex;
  std::shared_ptr<StderrWriter> printer ABSL_GUARDED_BY(mutex);
  std::optional<v1::OpenSessionResponse> greeting ABSL_GUARDED_BY(mutex);
  std::function<void(const absl::Status&)> on_broken ABSL_GUARDED_BY(mutex);
  LineBacklog lines ABSL_GUARDED_BY(mutex);
  // Why the session has ended, or OK while it lasts.
  absl::Status ending ABSL_GUARDED_BY(mutex);
};

SessionStream::SessionStream(const Connection& connection, std::shared_ptr<StderrWriter> printer)
    : state_(std::make_shared<State>(std::move(printer))),
      call_(rpc::ClientCall::Start(connection, rpc::kOpenSession, std::nullopt,
                                   std::bind_front(&State::OnResponse, state_),
                                   [state = state_, connection](const absl::Status& status) {
                                     state->OnEnd(connection.StreamEnded(status));
                                   })) {}

absl::StatusOr<v1::OpenSessionResponse> SessionStream::AwaitGreeting() const {
  RETURN_IF_ERROR(
      AwaitUnlessCancelled(state_->mutex, absl::Condition(state_.get(), &State::HasAnswered)));
  const absl::MutexLock lock(state_->mutex);
  if (!state_->greeting) return state_->ending;
  return *state_->greeting;
}

std::optional<std::string> SessionStream::NextLines() const {
  const absl::MutexLock lock(state_->mutex, absl::Condition(state_.get(), &State::CanRead));
  if (state_->lines.empty()) return std::nullopt;
  return state_->lines.TakeAll();
}

void SessionStream::WhenBroken(std::function<void(const absl::Status&)> on_broken) const {
  const absl::MutexLock lock(state_->mutex);
  state_->on_broken = std::move(on_broken);
}

void SessionStream::Close() const {
  WhenBroken(nullptr);
  call_->WritesDone();
  const absl::Status ended =
      AwaitUnlessCancelled(state_->mutex, absl::Condition(state_.get(), &State::HasEnded));
  call_->Cancel();
  if (!ended.ok()) state_->OnEnd(ended);
}

}  // namespace daglane::client
