#include "daemon/supervisor/line_prefixer.h"

#include <algorithm>
#include <utility>

namespace daglane::daemon {

std::string LinePrefixer::Add(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const size_t size = std::min(text.find_first_of("\r\n"), text.size());
    if (size != 0 && std::exchange(is_at_start_, false)) line_.clear();
    line_ += text.substr(0, size);
    text.remove_prefix(size);
    if (text.starts_with("\r\n")) text.remove_prefix(1);
    if (text.starts_with('\n') || line_.size() > longest_line_) {
      shown += EndLine();
    } else if (text.starts_with('\r')) {
      is_at_start_ = is_redrawn_ = true;
    }
    if (!text.empty()) text.remove_prefix(1);
  }
  return is_redrawn_ ? shown + Draw() : shown;
}

std::string LinePrefixer::EndLine() {
  std::string whole = Draw() + "\n";
  line_.clear();
  is_at_start_ = is_redrawn_ = false;
  return whole;
}

}  // namespace daglane::daemon
