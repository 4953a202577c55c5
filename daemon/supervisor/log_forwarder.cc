#include "daemon/supervisor/log_forwarder.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "core/base/text.h"

namespace daglane::daemon {

void LogForwarder::Push(std::string_view line) {
  const std::scoped_lock lock(mutex_);
  if (lines_.size() < kMostBytes) {
    lines_ += line;
  } else {
    ++dropped_;
  }
  changed_.notify_one();
}

std::optional<std::string> LogForwarder::Pop() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return closed_ || !lines_.empty(); });
  if (lines_.empty()) return std::nullopt;
  if (dropped_ != 0) {
    absl::StrAppend(&lines_, "daglane: ", Count(std::exchange(dropped_, 0), "line"),
                    " from actors came too fast to show\n");
  }
  return std::exchange(lines_, {});
}

void LogForwarder::Close() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  changed_.notify_one();
}

}  // namespace daglane::daemon
