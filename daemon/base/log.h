// The daemon's log, on standard error. Any thread may write to it, and none ever waits for it.
#pragma once

#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/base/thread_annotations.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "core/async/event_loop.h"

namespace daglane::daemon {

enum class LogLevel { kDebug, kInfo, kWarning, kError, kOff };
enum class LogFormat { kText, kJson };

// Users' text goes only in a field's value, which is always quoted and escaped.
struct LogField {
  LogField(std::string_view name, const absl::AlphaNum& content)
      : key(name), value(content.Piece()) {}

  std::string_view key;
  std::string value;
};

// Nothing is logged until this is called. The lines are written on `loop`.
void StartLog(const EventLoop& loop, LogLevel least_level, LogFormat format);
// Waits for the lines so far, unless standard error is full.
void FlushLog();

// `event` is a constant phrase, such as "actor died".
void Log(LogLevel level, std::string_view event, std::initializer_list<LogField> fields = {});

// For the lines that say where the daemon listens, or why it cannot start. Scripts read those, so
// as text they are just "daglaned: SENTENCE", at every level.
void Announce(LogLevel level, std::string_view sentence);

std::string FormatLogLine(LogFormat format, absl::Time time, LogLevel level, std::string_view event,
                          std::span<const LogField> fields);

// Limits the lines about something that a stranger can cause at will. Thread-safe.
class LogThrottle {
 public:
  static constexpr int kLinesPerPeriod = 10;
  static constexpr std::chrono::seconds kPeriod{60};

  // Nothing if this line is to be left out. Otherwise, how many were since the last one.
  std::optional<uint64_t> Admit(Deadline now);

 private:
  absl::Mutex mutex_;
  Deadline period_end_ ABSL_GUARDED_BY(mutex_);
  int admitted_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t left_out_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace daglane::daemon
