// Chooses the replicas that a graph's requests visit.
#pragma once

#include <atomic>
#include <deque>
#include <vector>

#include "daglane/v1/plan.pb.h"
#include "transport/envelope.h"

namespace daglane::client {

// Release may race with the other methods.
class ReplicaLoads {
 public:
  explicit ReplicaLoads(const v1::Plan& plan) {
    for (const v1::Placement& actor : plan.actors()) {
      if (!actor.has_replica()) continue;
      sets_.resize(std::max<size_t>(sets_.size(), actor.replica().set() + 1));
      sets_[actor.replica().set()].members.emplace_back();
    }
  }

  // Takes the replica of each set that has the fewest requests. Those that tie take turns.
  ReplicaChoice Acquire() {
    ReplicaChoice replicas;
    for (size_t number = 0; number < sets_.size(); ++number) {
      Set& set = sets_[number];
      const size_t first = set.next;
      size_t least = ~size_t{0};
      for (size_t step = 0; step < set.members.size(); ++step) {
        const size_t index = (first + step) % set.members.size();
        const size_t load = set.members[index].load;
        if (set.members[index].is_lost || load >= least) continue;
        least = load;
        replicas.chosen[number] = static_cast<uint8_t>(index);
        set.next = index + 1;
      }
      ++set.members[replicas.chosen[number]].load;
    }
    return replicas;
  }

  void Release(const ReplicaChoice& replicas) {
    for (size_t number = 0; number < sets_.size(); ++number) {
      if (replicas.chosen[number] != ReplicaChoice::kNone)
        --sets_[number].members[replicas.chosen[number]].load;
    }
  }

  void NoteLost(Replica replica) { sets_[replica.set].members[replica.index].is_lost = true; }

 private:
  struct Member {
    std::atomic<size_t> load = 0;
    bool is_lost = false;
  };

  struct Set {
    std::deque<Member> members;
    size_t next = 0;
  };

  std::deque<Set> sets_;
};

}  // namespace daglane::client
