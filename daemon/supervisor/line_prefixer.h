// Puts an actor's name before each line that it prints.
//
// A line is passed on once it has ended, so that the lines of several actors do not mix. A progress
// bar never ends its line, but goes back to the start with a carriage return and draws it again.
// Such a line is passed on each time that it changes, in the same manner.
#pragma once

#include <string>
#include <string_view>

namespace daglane::daemon {

class LinePrefixer {
 public:
  // A line that grows to `longest_line` is cut there.
  LinePrefixer(std::string prefix, size_t longest_line)
      : prefix_(std::move(prefix)), longest_line_(longest_line) {}

  // Takes what the actor has printed next, and returns what to show.
  std::string Add(std::string_view text);
  // Returns what ends a last line that has no newline.
  std::string Finish() { return line_.empty() && !is_redrawn_ ? "" : EndLine(); }

 private:
  std::string EndLine();
  std::string Draw() const { return (is_redrawn_ ? "\r" : "") + prefix_ + line_; }

  const std::string prefix_;
  const size_t longest_line_;
  // The line as it was last drawn.
  std::string line_;
  // A carriage return has come since, so the next text replaces it.
  bool is_at_start_ = false;
  bool is_redrawn_ = false;
};

}  // namespace daglane::daemon
