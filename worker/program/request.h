// A request's state on one actor.
#pragma once

#include <daglane/actor_abi.h>

#include <utility>

#include "absl/random/random.h"

namespace daglane::worker {

// Destroy it on the actor's thread, since that runs the actor's code.
struct Request : daglane_request {
  // Ids are counted from a random number, so that those of different sources never meet.
  explicit Request(uint64_t number = absl::Uniform<uint64_t>(absl::BitGen()) >> 2)
      : daglane_request{.id = number} {}
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;
  ~Request() { ReleaseState(); }

  // Ends it, and makes it the next one.
  void Renew() {
    ReleaseState();
    ++id;
  }

  void ReleaseState() {
    if (state != nullptr) release(std::exchange(state, nullptr));
  }
};

}  // namespace daglane::worker
