// The end of what one worker has printed.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <string_view>

#include "core/base/crypto.h"
#include "core/base/text.h"
#include "daemon/supervisor/line_prefixer.h"
#include "daemon/supervisor/log_forwarder.h"
#include "daglane/v1/service.pb.h"

namespace daglane::daemon {

// It lives in memory, so it needs no disk and leaves nothing behind.
class LogBuffer {
 public:
  static constexpr size_t kKeptBytes = 1 << 20;

  // Unless `echo` is null, each line also goes there, after the actor's name.
  LogBuffer(std::string actor, std::shared_ptr<LogForwarder> echo)
      : actor_(std::move(actor)),
        echo_(std::move(echo)),
        prefixer_("(" + Printable(actor_) + ") ", kKeptBytes) {}

  const std::string& actor() const { return actor_; }

  void Append(std::string_view text);
  // Echoes a last line that has no newline.
  void Finish();

  v1::GetLogsResponse::Log Read(size_t most_bytes = kKeptBytes) const;
  v1::GetLogsResponse::Log Read(const v1::GetLogsRequest& request) const;

 private:
  static constexpr size_t kKeptTimes = 1 << 16;

  // As in GetLogsResponse.
  struct Time {
    uint64_t offset;
    int64_t unix_microseconds;
  };

  const std::string actor_;
  const uint32_t id_ = RandomNumber();
  std::shared_ptr<LogForwarder> echo_;
  LinePrefixer prefixer_;
  std::string text_;
  uint64_t total_bytes_ = 0;
  std::deque<Time> times_;
};

}  // namespace daglane::daemon
