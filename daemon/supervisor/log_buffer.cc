#include "daemon/supervisor/log_buffer.h"

#include <algorithm>

#include "absl/time/clock.h"

namespace daglane::daemon {

void LogBuffer::Append(std::string_view text) {
  times_.emplace_back(total_bytes_, absl::ToUnixMicros(absl::Now()));
  if (times_.size() > kKeptTimes) times_.pop_front();
  total_bytes_ += text.size();
  text_ += text;
  // Trimming only now and then keeps appending cheap.
  if (text_.size() > 2 * kKeptBytes) text_.erase(0, text_.size() - kKeptBytes);
  if (echo_ != nullptr) echo_->Push(prefixer_.Add(text));
}

void LogBuffer::Finish() {
  if (echo_ != nullptr) echo_->Push(prefixer_.Finish());
  echo_.reset();
}

v1::GetLogsResponse::Log LogBuffer::Read(size_t most_bytes) const {
  v1::GetLogsResponse::Log log;
  log.set_actor(actor_);
  log.set_text(text_.substr(text_.size() - std::min(text_.size(), most_bytes)));
  log.set_dropped_bytes(total_bytes_ - log.text().size());
  return log;
}

v1::GetLogsResponse::Log LogBuffer::Read(const v1::GetLogsRequest& request) const {
  const auto found = request.skipped_bytes().find(id_);
  const uint64_t skipped =
      found != request.skipped_bytes().end() ? std::min(found->second, total_bytes_) : 0;
  v1::GetLogsResponse::Log log = Read(std::min<uint64_t>(total_bytes_ - skipped, kKeptBytes));
  log.set_id(id_);
  if (!request.times()) return log;
  auto first = std::ranges::upper_bound(times_, log.dropped_bytes(), {}, &Time::offset);
  if (first != times_.begin()) --first;
  for (const Time& each : std::ranges::subrange(first, times_.end())) {
    v1::GetLogsResponse::Time& time = *log.add_times();
    time.set_offset(each.offset);
    time.set_unix_microseconds(each.unix_microseconds);
  }
  return log;
}

}  // namespace daglane::daemon
