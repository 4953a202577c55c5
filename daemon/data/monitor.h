// Notices when a data connection ends, which its two workers keep quiet about.
#pragma once

#include <functional>
#include <memory>
#include <thread>

#include "daemon/data/handshake.h"
#include "transport/ipc/control_socket.h"

namespace daglane::daemon {

// It holds the sockets, so a worker's death does not end them, and is reported for what it is.
class LineWatch {
 public:
  // `on_end` is called at most once, on a thread of this object's.
  static absl::StatusOr<std::unique_ptr<LineWatch>> Start(Lines lines,
                                                          std::function<void(LineId)> on_end);
  ~LineWatch() { stop_.first.Shutdown(); }

  // Ends the connections, which frees whoever is waiting on one.
  void Cut() const;

 private:
  LineWatch(Lines lines, std::pair<Link, Link> stop, std::function<void(LineId)> on_end)
      : lines_(std::move(lines)),
        stop_(std::move(stop)),
        thread_(&LineWatch::Run, this, std::move(on_end)) {}

  void Run(const std::function<void(LineId)>& on_end) const;

  const Lines lines_;
  const std::pair<Link, Link> stop_;
  std::jthread thread_;
};

}  // namespace daglane::daemon
