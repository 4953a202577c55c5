#include "feeder/request_stream.h"

#include <algorithm>

#include "core/base/limits.h"
#include "core/value/error_value.h"
#include "core/value/wire_codec.h"
#include "feeder/stream_item.h"

namespace daglane::client {
namespace {

// A grant may be a message, so one is sent only when this fraction of a limit has been read.
constexpr int kGrantsPerLimit = 4;

}  // namespace

RequestStream::RequestStream(std::shared_ptr<Feeder> feeder, std::span<Value> inputs,
                             Deadline expiry)
    : feeder_(std::move(feeder)), expiry_(expiry) {
  if (!Submit(inputs, kAtOnce))
    std::ranges::transform(inputs, std::back_inserter(inputs_), DeepCopy);
}

bool RequestStream::Submit(std::span<Value> inputs, Deadline deadline) {
  const Submission submission{.deadline = expiry_, .wants_items = feeder_->signature().streams};
  refusal_ = feeder_->Submit(inputs, std::min(deadline, expiry_), execution_, submission);
  if (!execution_ && !IsError(refusal_) && expiry_ != kNever && expiry_ <= Clock::now()) {
    refusal_ = PackError(
        {ErrorCode::kDeadlinePassed, "the request passed its deadline before its turn came."});
  }
  return execution_ || IsError(refusal_);
}

bool RequestStream::Wait(Deadline deadline) {
  if (has_ended_ || IsError(refusal_)) return true;
  if (!execution_) {
    if (!Submit(inputs_, deadline)) return false;
    inputs_.clear();
  }
  return !execution_ || execution_->WaitForItem(deadline);
}

std::vector<Value> RequestStream::Next() {
  if (has_ended_) return {};
  const Signature& signature = feeder_->signature();
  if (std::optional<Value> item = execution_ ? execution_->TakeItem() : std::nullopt) {
    if (IsError(*item)) return Close(), std::vector{*std::move(item)};
    NoteRead(*item);
    return OutputsOf(*item, signature.outputs.size());
  }
  has_ended_ = true;
  const ExecutionRef finished = std::exchange(execution_, {});
  if (!finished) return {refusal_};
  std::vector<Value> outputs;
  for (size_t output = 0; output < signature.outputs.size(); ++output) {
    if (IsError(outputs.emplace_back(finished->Take(output)))) return {outputs.back()};
  }
  if (std::ranges::all_of(outputs, &Value::is_skipped)) outputs.clear();
  return outputs;
}

void RequestStream::NoteRead(const Value& item) {
  bytes_read_ += EncodedSize(item);
  if (++items_read_ < kMaxUnreadItems / kGrantsPerLimit &&
      bytes_read_ < feeder_->signature().max_unread_bytes / kGrantsPerLimit)
    return;
  execution_->Grant(std::exchange(items_read_, 0));
  bytes_read_ = 0;
}

void RequestStream::Close() {
  has_ended_ = true;
  inputs_.clear();
  if (execution_) std::exchange(execution_, {})->Cancel();
}

}  // namespace daglane::client
