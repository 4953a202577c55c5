// The lines that a session's actors have printed, on their way to its client.
#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

namespace daglane::daemon {

// Thread-safe. If the client falls far behind, lines are dropped, so that it holds up no actor.
class LogForwarder {
 public:
  void Push(std::string_view line);

  // Waits for lines, and takes all that there are. Nothing once it is closed and empty.
  std::optional<std::string> Pop();

  void Close();

 private:
  static constexpr size_t kMostBytes = 4 << 20;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::string lines_;
  size_t dropped_ = 0;
  bool closed_ = false;
};

}  // namespace daglane::daemon
