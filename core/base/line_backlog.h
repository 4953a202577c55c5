// Lines of text that wait for a reader. If the reader falls far behind, new lines are dropped and
// counted, so that it holds up no writer and the memory stays bounded.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/base/text.h"

namespace daglane {

// For one thread at a time.
class LineBacklog {
 public:
  // Gives the line that stands in for a number of dropped ones.
  using GapNotice = std::string (*)(size_t dropped);

  explicit LineBacklog(GapNotice gap_notice = &ActorOutputGap) : gap_notice_(gap_notice) {}

  bool empty() const { return text_.empty(); }

  // A line that has no newline yet is not counted if it is dropped.
  void Add(std::string_view lines) {
    if (text_.size() < kMostBytes) {
      text_ += lines;
    } else {
      dropped_ += std::ranges::count(lines, '\n');
    }
  }

  std::string TakeAll() {
    if (dropped_ != 0) text_ += gap_notice_(std::exchange(dropped_, 0));
    return std::exchange(text_, {});
  }

 private:
  static constexpr size_t kMostBytes = 4 << 20;

  static std::string ActorOutputGap(size_t dropped) {
    return absl::StrCat("daglane: ", Count(dropped, "line"),
                        " from actors came too fast to show\n");
  }

  GapNotice gap_notice_;
  std::string text_;
  size_t dropped_ = 0;
};

}  // namespace daglane
