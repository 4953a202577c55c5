#include "transport/tcp/progress_thread.h"

#include <poll.h>

#include <system_error>

#include "core/base/status.h"

namespace daglane::tcp {

Pump::~Pump() {
  stopping_ = true;
  doorbell_->Ring();
}

absl::Status Pump::Start() try {
  ASSIGN_OR_RETURN(DoorbellWatch watch, DoorbellWatch::Create(doorbell_));
  thread_ = std::jthread([this, watch = std::move(watch)] { Run(watch); });
  return absl::OkStatus();
} catch (const std::system_error& error) {
  return absl::ResourceExhaustedError(absl::StrCat("cannot start a thread: ", error.what()));
}

void Pump::Run(const DoorbellWatch& watch) const {
  std::vector<Chore::Next> next(chores_.size());
  std::vector<pollfd> watched(chores_.size() + 1);
  pollfd& ring = watched.back() = {.fd = watch.fd(), .events = POLLIN, .revents = POLLIN};
  while (true) {
    if (ring.revents != 0) watch.Acknowledge();
    if (stopping_) return;
    bool nap = false;
    for (size_t i = 0; i < chores_.size(); ++i) {
      if (ring.revents != 0 || watched[i].revents != 0 || next[i].within_a_millisecond)
        next[i] = chores_[i]->Tend();
      watched[i] = {.fd = next[i].events != 0 ? chores_[i]->socket() : -1,
                    .events = next[i].events};
      nap |= next[i].within_a_millisecond;
    }
    poll(watched.data(), watched.size(), nap ? 1 : -1);
  }
}

}  // namespace daglane::tcp
