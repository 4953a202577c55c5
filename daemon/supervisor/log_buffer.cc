#include "daemon/supervisor/log_buffer.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/base/text.h"

namespace daglane::daemon {

void LogBuffer::Append(std::string_view text) {
  total_bytes_ += text.size();
  text_ += text;
  // Trimming only now and then keeps appending cheap.
  if (text_.size() > 2 * kKeptBytes) text_.erase(0, text_.size() - kKeptBytes);
  while (echo_ && !text.empty()) {
    const size_t end = text.find('\n');
    line_ += text.substr(0, end);
    text.remove_prefix(end == std::string_view::npos ? text.size() : end + 1);
    if (end != std::string_view::npos || line_.size() > kKeptBytes) EchoLine();
  }
}

void LogBuffer::Finish() {
  if (!line_.empty()) EchoLine();
  echo_.reset();
}

void LogBuffer::EchoLine() {
  echo_->Push(absl::StrCat("(", Printable(actor_), ") ", std::exchange(line_, {}), "\n"));
}

v1::GetLogsResponse::Log LogBuffer::Read(size_t most_bytes) const {
  v1::GetLogsResponse::Log log;
  log.set_actor(actor_);
  log.set_text(text_.substr(text_.size() - std::min(text_.size(), most_bytes)));
  log.set_dropped_bytes(total_bytes_ - log.text().size());
  return log;
}

}  // namespace daglane::daemon
