#include "daemon/base/log.h"

#include <array>
#include <memory>

#include "absl/base/no_destructor.h"
#include "absl/time/clock.h"
#include "core/async/stderr_writer.h"
#include "core/base/text.h"
#include "core/value/json_writer.h"

namespace daglane::daemon {
namespace {

constexpr size_t kLongestValue = 2000;

// It is set before any other thread logs, and is never destroyed.
struct Settings {
  std::shared_ptr<StderrWriter> writer;
  LogLevel least_level = LogLevel::kOff;
  LogFormat format = LogFormat::kText;
};
absl::NoDestructor<Settings> settings;

std::string Quoted(std::string_view text) {
  return WriteJson(Value(ToUtf8(text.substr(0, kLongestValue))));
}

std::string FormatNow(LogLevel level, std::string_view event,
                      std::initializer_list<LogField> fields) {
  return FormatLogLine(settings->format, absl::Now(), level, event, fields);
}

std::string GapNotice(size_t dropped) {
  return FormatNow(LogLevel::kWarning, "log lines dropped", {{"lines", dropped}});
}

}  // namespace

void StartLog(const EventLoop& loop, LogLevel least_level, LogFormat format) {
  *settings = {std::make_shared<StderrWriter>(loop, LineBacklog(&GapNotice)), least_level, format};
}

void FlushLog() { settings->writer->Flush(); }

void Log(LogLevel level, std::string_view event, std::initializer_list<LogField> fields) {
  if (level >= settings->least_level) settings->writer->Write(FormatNow(level, event, fields));
}

void Announce(LogLevel level, std::string_view sentence) {
  settings->writer->Write(settings->format == LogFormat::kText
                              ? absl::StrCat("daglaned: ", sentence, "\n")
                              : FormatNow(level, "announcement", {{"message", sentence}}));
}

std::string FormatLogLine(LogFormat format, absl::Time time, LogLevel level, std::string_view event,
                          std::span<const LogField> fields) {
  constexpr std::array<std::string_view, 4> kLevels = {"debug", "info", "warning", "error"};
  const std::string when = absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", time, absl::UTCTimeZone());
  const std::string_view severity = kLevels.at(static_cast<size_t>(level));
  if (format == LogFormat::kText) {
    std::string line = absl::StrCat(when, " ", severity, " ", event);
    for (const LogField& field : fields)
      absl::StrAppend(&line, " ", field.key, "=", Quoted(field.value));
    return line + "\n";
  }
  std::string line = absl::StrCat(R"({"time":)", Quoted(when), R"(,"level":)", Quoted(severity),
                                  R"(,"event":)", Quoted(event));
  for (const LogField& field : fields)
    absl::StrAppend(&line, ",", Quoted(field.key), ":", Quoted(field.value));
  return line + "}\n";
}

std::optional<uint64_t> LogThrottle::Admit(Deadline now) {
  const absl::MutexLock lock(mutex_);
  if (now >= period_end_) {
    period_end_ = now + kPeriod;
    admitted_ = 0;
  }
  if (admitted_ == kLinesPerPeriod) {
    ++left_out_;
    return std::nullopt;
  }
  ++admitted_;
  return std::exchange(left_out_, 0);
}

}  // namespace daglane::daemon
