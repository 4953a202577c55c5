#include "tools/cli/keyboard.h"

#include <poll.h>
#include <unistd.h>

#include <array>

namespace daglane::cli {

Keyboard::Keyboard() {
  termios settings{};
  if (tcgetpgrp(STDIN_FILENO) != getpgrp() || tcgetattr(STDIN_FILENO, &settings) != 0) return;
  original_ = settings;
  settings.c_lflag &= ~(ICANON | ECHO);
  settings.c_cc[VMIN] = 1;
  tcsetattr(STDIN_FILENO, TCSANOW, &settings);
}

Keyboard::~Keyboard() {
  if (original_) tcsetattr(STDIN_FILENO, TCSANOW, &*original_);
}

bool Keyboard::Await(char key, int interrupts, Deadline deadline) const {
  std::array<pollfd, 2> watched = {{{interrupts, POLLIN}, {original_ ? STDIN_FILENO : -1, POLLIN}}};
  for (Deadline now = Clock::now(); now < deadline; now = Clock::now()) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - now);
    if (poll(watched.data(), watched.size(), static_cast<int>(left.count())) <= 0) continue;
    char pressed = 0;
    if (watched[0].revents != 0 || read(STDIN_FILENO, &pressed, 1) != 1 || pressed == key)
      return true;
  }
  return false;
}

}  // namespace daglane::cli
