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
  void Push(std::string_view lines) {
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
  bool closed_ = false;
  AsyncCondition changed_;
};

}  // namespace daglane::daemon
