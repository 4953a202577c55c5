#include "transport/stream/value_writer.h"

#include <sched.h>

#include <algorithm>
#include <array>

#include "absl/log/check.h"
#include "core/value/error_value.h"

namespace daglane::stream {
namespace {

// A reader that is waiting makes room in a ring within this long, even if it was asleep. Waiting
// for that is quicker than copying the rest of a large value aside.
constexpr std::chrono::microseconds kPatience(200);
constexpr size_t kMostSpareFrames = 8;

}  // namespace

void ValueWriter::Add(Value value) {
  const absl::Status added = definitions_.Omit(
      std::move(value), [this](Value&& sent) { return AddFrame(std::move(sent)); });
  if (!added.ok()) [[unlikely]] {
    CHECK_OK(AddFrame(ToErrorValue(added)));
  }
}

absl::Status ValueWriter::AddFrame(Value value) {
  return ToStatus(CatchErrors([&] {
    if (spare_frames_.empty()) spare_frames_.push_back(std::make_unique<tcp::OutgoingFrame>());
    FramePtr frame = std::move(spare_frames_.back());
    spare_frames_.pop_back();
    frame->Pack(std::move(value), keep_);
    frames_.push_back(std::move(frame));
    return Value();
  }));
}

void ValueWriter::Send() {
  Flush(/*patiently=*/num_dropped_ == message_start_);
  EndMessage();
}

void ValueWriter::Hold() {
  holds_.push_back(message_start_);
  EndMessage();
}

void ValueWriter::EndMessage() {
  const size_t first = std::max(message_start_, num_dropped_) - num_dropped_;
  for (size_t i = first; i < frames_.size(); ++i) frames_[i]->Detach();
  message_start_ = num_dropped_ + frames_.size();
}

void ValueWriter::Flush(bool patiently) {
  const uint64_t turn_end = bytes_sent_ + kLargestTurn;
  Deadline patience_end = kNever;
  while (stream_ != nullptr && NumSendable() != 0) {
    if (!patiently && bytes_sent_ >= turn_end) return doorbell_->RingAll();
    const std::optional<size_t> count = WriteOnce();
    if (!count) {
      // Nobody will read these.
      for (size_t left = NumSendable(); left > 0; --left) DropOldest();
    } else if (*count != 0) {
      patience_end = kNever;
    } else if (patiently && stream_->socket() < 0 && Clock::now() < patience_end) {
      patience_end = std::min(patience_end, Clock::now() + kPatience);
      sched_yield();
    } else if (stream_->AskForRoom()) {
      return;
    }
  }
}

std::optional<size_t> ValueWriter::WriteOnce() {
  std::array<iovec, 32> batch;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  size_t used = 0;
  for (size_t i = 0; i < NumSendable() && used < batch.size(); ++i)
    used += frames_[i]->Gather(std::span(batch).subspan(used));
  const std::optional<size_t> count = stream_->Write(std::span(batch).first(used));
  bytes_sent_ += count.value_or(0);
  for (size_t left = count.value_or(0); left != 0;) {
    left = frames_.front()->Advance(left);
    if (frames_.front()->sent()) DropOldest();
  }
  return count;
}

size_t ValueWriter::NumSendable() const {
  return holds_.empty() ? frames_.size() : holds_.front() - num_dropped_;
}

void ValueWriter::DropOldest() {
  frames_.front()->Clear();
  if (spare_frames_.size() < kMostSpareFrames) spare_frames_.push_back(std::move(frames_.front()));
  frames_.pop_front();
  ++num_dropped_;
}

}  // namespace daglane::stream
