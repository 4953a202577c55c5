// Writes lines to standard error, which may be a full pipe or a stopped terminal, without waiting.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "core/async/event_loop.h"
#include "core/base/line_backlog.h"

namespace daglane {

// Thread-safe. The writing is done on `loop`, and only while standard error has room. It must be
// owned by a shared pointer.
class StderrWriter : public std::enable_shared_from_this<StderrWriter> {
 public:
  explicit StderrWriter(EventLoop loop, LineBacklog backlog = LineBacklog())
      : loop_(std::move(loop)), backlog_(std::move(backlog)) {}

  void Write(std::string_view lines);

  // Returns once all has been written, or standard error has taken nothing for a quarter of a
  // second.
  void Flush();

 private:
  void WriteWhileThereIsRoom();

  const EventLoop loop_;

  // Only the loop uses these.
  std::string text_;
  size_t offset_ = 0;
  std::optional<Timer> retry_;

  absl::Mutex mutex_;
  LineBacklog backlog_ ABSL_GUARDED_BY(mutex_);
  bool is_idle_ ABSL_GUARDED_BY(mutex_) = true;
  uint64_t writes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace daglane
