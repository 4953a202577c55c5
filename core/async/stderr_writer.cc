#include "core/async/stderr_writer.h"

#include <poll.h>
#include <unistd.h>

#include <climits>

namespace daglane {
namespace {

constexpr std::chrono::milliseconds kRetryInterval(20);

// Standard error is shared with other processes, so it cannot be made non-blocking. If this is
// true, a write of up to PIPE_BUF bytes does not block.
bool HasRoom() {
  pollfd watched{.fd = STDERR_FILENO, .events = POLLOUT};
  return poll(&watched, 1, 0) > 0;
}

}  // namespace

void StderrWriter::Write(std::string_view lines) {
  const absl::MutexLock lock(mutex_);
  backlog_.Add(lines);
  if (std::exchange(is_idle_, false))
    loop_.Post([self = shared_from_this()] { self->WriteWhileThereIsRoom(); });
}

void StderrWriter::Flush() {
  const absl::MutexLock lock(mutex_);
  uint64_t writes_before = 0;
  do {
    writes_before = writes_;
  } while (!mutex_.AwaitWithTimeout(absl::Condition(&is_idle_), absl::Milliseconds(250)) &&
           writes_ != writes_before);
}

void StderrWriter::WriteWhileThereIsRoom() {
  retry_.reset();
  if (offset_ == text_.size()) {
    const absl::MutexLock lock(mutex_);
    text_ = backlog_.TakeAll();
    offset_ = 0;
    is_idle_ = text_.empty();
    if (is_idle_) return;
  }
  if (!HasRoom()) {
    retry_.emplace(Clock::now() + kRetryInterval, [this] { WriteWhileThereIsRoom(); });
    return;
  }
  // Whole lines keep another writer's output from landing inside one.
  std::string_view piece = std::string_view(text_).substr(offset_, PIPE_BUF);
  if (const size_t end = piece.rfind('\n'); end != std::string_view::npos)
    piece = piece.substr(0, end + 1);
  const ssize_t count = write(STDERR_FILENO, piece.data(), piece.size());
  offset_ += count > 0 ? count : piece.size();
  // The loop's other work gets a turn between writes.
  loop_.Post([self = shared_from_this()] { self->WriteWhileThereIsRoom(); });
  const absl::MutexLock lock(mutex_);
  ++writes_;
}

}  // namespace daglane
