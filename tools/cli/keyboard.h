// The keys that are pressed in a terminal while a command draws on it.
#pragma once

#include <termios.h>

#include <optional>

#include "core/base/deadline.h"

namespace daglane::cli {

// While it exists, keys arrive one by one and are not shown. It does nothing unless standard input
// is a terminal that this process has in the foreground.
class Keyboard {
 public:
  Keyboard();
  Keyboard(const Keyboard&) = delete;
  Keyboard& operator=(const Keyboard&) = delete;
  ~Keyboard();

  // Returns true as soon as that key is pressed or `interrupts` is readable, or false at the
  // deadline.
  bool Await(char key, int interrupts, Deadline deadline) const;

 private:
  std::optional<termios> original_;
};

}  // namespace daglane::cli
