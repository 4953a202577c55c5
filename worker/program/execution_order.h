// Keeps an actor to the order in which its clients submitted calls and executions. It knows how far
// the actor has got with each source, and so whether a ticket's turn has come. See
// transport/ticket.h.
#pragma once

#include <functional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "transport/ticket.h"

namespace daglane::worker {

class ExecutionOrder {
 public:
  // A program keeps this up to date.
  struct Progress {
    std::string graph;
    // Whether it could take a step, if it need not yield.
    std::function<bool()> has_work;
    bool has_ranks = false;
    bool has_joined = false;
    uint64_t finished = 0;
    bool was_overtaken = false;
  };

  enum class Yield { kNever, kToOlderWork };

  void Enter(uint32_t deployment, Progress& progress) { graphs_[deployment] = &progress; }
  // Nothing waits for the graph any more.
  void Leave(uint32_t deployment) { graphs_.erase(deployment); }

  // Notes that a source's first `count` calls have run, or never will.
  void FinishCalls(uint64_t source, uint64_t count);

  bool Allows(const Precedents& precedents, Yield yield) const;

  // Call before a method runs with these. It logs the first call that overtakes each graph.
  void NoteCall(std::string_view method, const Precedents& precedents);

 private:
  using CallCounts = absl::flat_hash_map<uint64_t, uint64_t>;

  bool Allows(const Precedent& precedent, Yield yield) const;
  uint64_t FinishedCalls(uint64_t source) const;

  absl::flat_hash_map<uint64_t, Progress*> graphs_;
  // A ticket may come after its caller has disconnected, so a count is kept until tens of thousands
  // of other callers have come. Then `recent_calls_` becomes `old_calls_`.
  CallCounts recent_calls_;
  CallCounts old_calls_;
};

}  // namespace daglane::worker
