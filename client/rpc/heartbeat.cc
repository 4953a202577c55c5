#include "client/rpc/heartbeat.h"

#include <ranges>

namespace daglane::client {

void Heartbeat::Add(const Connection& connection, const std::shared_ptr<rpc::ClientCall>& call) {
  const absl::MutexLock lock(mutex_);
  calls_[call.get()] = call;
  if (stream_ == nullptr) StartStream(connection);
}

void Heartbeat::Remove(const rpc::ClientCall* call) {
  const absl::MutexLock lock(mutex_);
  calls_.erase(call);
  if (!calls_.empty() || stream_ == nullptr) return;
  std::exchange(stream_, nullptr)->Cancel();
  ++stream_number_;
}

void Heartbeat::StartStream(const Connection& connection) {
  const uint64_t number = ++stream_number_;
  last_heard_ = Clock::now();
  has_beaten_ = false;
  stream_ = rpc::ClientCall::Start(
      connection, rpc::kHeartbeat, std::nullopt,
      [self = shared_from_this(), number](const v1::PingResponse& /*beat*/) {
        self->OnBeat(number);
      },
      std::bind_front(&Heartbeat::OnEnd, shared_from_this(), number, connection));
}

void Heartbeat::OnBeat(uint64_t stream) {
  const absl::MutexLock lock(mutex_);
  if (stream != stream_number_) return;
  last_heard_ = Clock::now();
  has_beaten_ = true;
  stream_->Write(v1::PingRequest());
}

void Heartbeat::OnEnd(uint64_t stream, const Connection& connection, const absl::Status& status) {
  absl::ReleasableMutexLock lock(mutex_);
  if (stream != stream_number_) return;
  stream_.reset();
  // If the daemon has exited, the calls hear so on their own connection, after their last
  // responses.
  if (Clock::now() - last_heard_ < std::chrono::milliseconds(keepalive_.answer_ms)) {
    if (has_beaten_) StartStream(connection);
    return;
  }
  const auto calls = std::exchange(calls_, {});
  lock.Release();
  for (const std::weak_ptr<rpc::ClientCall>& each : std::views::values(calls)) {
    if (const std::shared_ptr<rpc::ClientCall> call = each.lock())
      call->Fail(connection.StreamEnded(status));
  }
}

}  // namespace daglane::client
