// Keeps an actor to the order that the feeder gave the executions of its graphs; see
// feeder/execution_order.h. Only graphs in which the actor has a rank take part.
#pragma once

#include <daglane/value.h>

#include "absl/container/flat_hash_map.h"

namespace daglane::worker {

class ExecutionOrder {
 public:
  void Enter(uint32_t deployment) { finished_[deployment] = 0; }
  // Nothing waits for its turns any more.
  void Leave(uint32_t deployment) { finished_.erase(deployment); }
  void Finish(uint32_t deployment) { ++finished_.at(deployment); }

  // Whether every turn that comes before the ticket's has finished here.
  bool Allow(const Value& ticket) const {
    for (size_t i = 0; !ticket.is_null() && i < ticket.size(); i += 2) {
      const auto found = finished_.find(ticket[i].AsInt());
      if (found != finished_.end() && found->second < ticket[i + 1].AsInt()) return false;
    }
    return true;
  }

 private:
  absl::flat_hash_map<int64_t, int64_t> finished_;
};

}  // namespace daglane::worker
