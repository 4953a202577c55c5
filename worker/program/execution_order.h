// Keeps an actor to the order in which its clients submitted calls and executions. It knows how far
// the actor has got with each source, and so whether a ticket's turn has come. See
// transport/ticket.h.
#pragma once

#include <functional>

#include <string>

#include "absl/container/flat_hash_map.h"
#include "core/base/deadline.h"
#include "transport/ticket.h"

namespace daglane::worker {

// Under kAfterCallsOrSkip, an actor looks this often for the next call, and gives up after so many
// looks. Counting looks leaves out the time that it spends in its methods.
inline constexpr std::chrono::milliseconds kMissingCallInterval(100);
inline constexpr int kMissingCallLooks = 50;

class ExecutionOrder {
 public:
  // A program keeps this up to date.
  struct Progress {
    std::string graph;
    uint32_t deployment = 0;
    uint32_t instance = 0;
    uint64_t max_inflight = 0;
    // Whether it could take a step, if it need not yield.
    std::function<bool()> has_work;
    bool has_ranks = false;
    bool has_joined = false;
    uint64_t finished = 0;
    bool was_overtaken = false;
  };

  enum class Yield { kNever, kToOlderWork };

  void Enter(Progress& progress);
  // Nothing waits for the graph any more.
  void Leave(const Progress& progress);

  // Notes that a source's first `count` submissions have run, or never will.
  void Finish(uint64_t source, uint64_t count);
  // Call when the actor has finished an execution that had these.
  void FinishExecution(const Precedents& precedents);
  // Notes that the source's next call has arrived, and waits for its turn.
  void NoteWaitingCall(uint64_t source);

  // Call when a precedent with kAfterCallsOrSkip arrives.
  void ExpectCalls(const Precedent& calls);
  bool expects_calls() const { return !expected_.empty(); }
  // Gives up on the calls that have stopped coming, and says when to call it again.
  Deadline LookForCalls(Deadline now);

  bool Allows(const Precedents& precedents, Yield yield);
  // For precedents that are allowed: whether that is only because it has given up on some calls.
  bool LacksCalls(const Precedents& precedents);

  // Call before a method runs with these. It logs the first call that overtakes each graph.
  void NoteCall(std::string_view method, const Precedents& precedents);

 private:
  // Of a client's calls to this actor, or its executions of a graph that a daemon feeds.
  struct SourceState {
    uint64_t finished = 0;
    // For executions: the latest that anything has yielded to, and the count of all the graph's
    // executions by which that one has finished, if it had then reached the graph at all.
    uint64_t yielded_to = 0;
    uint64_t yield_limit = 0;
    // For calls: how many it has given up on.
    uint64_t given_up = 0;
  };
  struct ExpectedCalls {
    uint64_t count = 0;
    // How often the next has been found missing.
    int looks = 0;
  };
  using Sources = absl::flat_hash_map<uint64_t, SourceState>;
  using Graphs = absl::flat_hash_map<uint32_t, Progress*>;

  bool Allows(const Precedent& precedent, Yield yield);

  // Null if the graph has ended.
  Progress* GraphOf(uint64_t source) const;
  bool HasFinished(const Precedent& executions, const Progress& graph);
  // Whether it is in vain to yield any longer to those executions.
  bool HasYieldedEnough(const Precedent& executions, const Progress& graph);
  SourceState& StateOf(uint64_t source);

  Graphs by_deployment_;
  Graphs by_instance_;
  // A ticket may come after its caller has disconnected, so a source is kept until tens of
  // thousands of others have come. Then `recent_sources_` becomes `old_sources_`.
  Sources recent_sources_;
  Sources old_sources_;
  // By source.
  absl::flat_hash_map<uint64_t, ExpectedCalls> expected_;
  Deadline next_look_;
};

}  // namespace daglane::worker
