#include "daemon/data/monitor.h"

#include <poll.h>
#include <sys/socket.h>

#include <ranges>
#include <vector>

#include "core/base/status.h"

namespace daglane::daemon {

absl::StatusOr<std::unique_ptr<LineWatch>> LineWatch::Start(Lines lines,
                                                            std::function<void(LineId)> on_end) {
  ASSIGN_OR_RETURN(auto stop, Link::Pair());
  return std::unique_ptr<LineWatch>(
      new LineWatch(std::move(lines), std::move(stop), std::move(on_end)));
}

void LineWatch::Cut() const {
  for (const UniqueFd& socket : std::views::values(lines_)) shutdown(socket.get(), SHUT_RDWR);
}

void LineWatch::Run(const std::function<void(LineId)>& on_end) const {
  std::vector<pollfd> watched;
  // A worker may end a link itself, and then says why.
  for (const auto& [line, socket] : lines_)
    watched.push_back(
        {.fd = line.lane == LineId::kValues ? socket.get() : -1, .events = POLLRDHUP});
  watched.push_back({.fd = stop_.second.fd(), .events = POLLIN});
  while (poll(watched.data(), watched.size(), -1) <= 0) {
  }
  auto event = watched.begin();
  for (const LineId& line : std::views::keys(lines_)) {
    if (event++->revents != 0) return on_end(line);
  }
}

}  // namespace daglane::daemon
