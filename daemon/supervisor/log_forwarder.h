// The lines that a session's actors have printed, on their way to its client.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/async/async.h"
#include "core/base/line_backlog.h"

namespace daglane::daemon {

// If the client falls far behind, lines are dropped, so that it holds up no actor.
class LogForwarder {
 public:
  // Takes what a LinePrefixer gives.
  void Push(std::string_view lines) {
    if (lines.empty()) return;
    // A new line must not run on from another actor's progress bar.
    if (is_mid_line_ && !lines.starts_with('\r') && !lines.starts_with('\n')) backlog_.Add("\n");
    is_mid_line_ = !lines.ends_with('\n');
    backlog_.Add(lines);
    changed_.NotifyAll();
  }

  // Waits for lines, and takes all that there are. There are none once it is closed and empty.
  Async<std::optional<std::string>> Pop() {
    co_await changed_.Until([this] { return closed_ || !backlog_.empty(); });
    if (backlog_.empty()) co_return std::nullopt;
    co_return backlog_.TakeAll();
  }

  void Close() {
    closed_ = true;
    changed_.NotifyAll();
  }

 private:
  LineBacklog backlog_;
  bool is_mid_line_ = false;
  bool closed_ = false;
  AsyncCondition changed_;
};

}  // namespace daglane::daemon
