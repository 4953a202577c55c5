// The requests that a client has sent to a daemon, and that have no answer yet.
#pragma once

#include <algorithm>
#include <utility>

#include "transport/stream/result_tag.h"

namespace daglane::client {

class OpenRequests {
 public:
  bool empty() const { return unanswered_.empty(); }
  // If it is empty, this is the number of the next request.
  uint64_t oldest() const { return unanswered_.oldest(); }

  // Returns the new request's number.
  uint64_t Add() {
    silent_.Add();
    return unanswered_.Add();
  }

  void NoteItem(uint64_t request) { silent_.Remove(request); }
  // False if it is not one of them.
  bool NoteAnswer(uint64_t request) {
    silent_.Remove(request);
    return unanswered_.Remove(request);
  }

  // How many more requests count as finished for the order of submission, given that the first
  // `known` do. What was submitted after a stream waits only for its first step.
  uint64_t TakeFinished(uint64_t known = 0) {
    const uint64_t total = std::max({finished_, known, silent_.oldest()});
    return total - std::exchange(finished_, total);
  }
  // The sum of all that TakeFinished has returned.
  uint64_t finished() const { return finished_; }

 private:
  stream::Unanswered unanswered_;
  // Those of them that have had no item either.
  stream::Unanswered silent_;
  uint64_t finished_ = 0;
};

}  // namespace daglane::client
