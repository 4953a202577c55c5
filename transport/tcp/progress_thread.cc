#include "transport/tcp/progress_thread.h"

#include <poll.h>

#include <system_error>

#include "core/base/status.h"

namespace daglane::tcp {

ProgressThread::~ProgressThread() {
  stopping_ = true;
  doorbell_->Ring();
}

absl::Status ProgressThread::Start() try {
  ASSIGN_OR_RETURN(DoorbellWatch watch, DoorbellWatch::Create(doorbell_));
  thread_ = std::jthread([this, watch = std::move(watch)] { Run(watch); });
  return absl::OkStatus();
} catch (const std::system_error& error) {
  return absl::ResourceExhaustedError(absl::StrCat("cannot start a thread: ", error.what()));
}

void ProgressThread::Run(const DoorbellWatch& watch) const {
  std::vector<SocketTask::Next> next(tasks_.size());
  std::vector<pollfd> watched(tasks_.size() + 1);
  pollfd& ring = watched.back() = {.fd = watch.fd(), .events = POLLIN, .revents = POLLIN};
  while (true) {
    if (ring.revents != 0) watch.Acknowledge();
    if (stopping_) return;
    bool nap = false;
    for (size_t i = 0; i < tasks_.size(); ++i) {
      if (ring.revents != 0 || watched[i].revents != 0 || next[i].within_a_millisecond)
        next[i] = tasks_[i]->MakeProgress();
      watched[i] = {.fd = next[i].events != 0 ? tasks_[i]->socket() : -1, .events = next[i].events};
      nap |= next[i].within_a_millisecond;
    }
    poll(watched.data(), watched.size(), nap ? 1 : -1);
  }
}

}  // namespace daglane::tcp
