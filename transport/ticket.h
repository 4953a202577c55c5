// How a client tells its actors the order in which it submitted calls and executions.
//
// Each graph has its own channels and each actor its own connection for calls, so work may reach an
// actor in any order. A client therefore numbers what it submits to each *source*, which is one
// wiring of a graph or its calls to one actor. Where the order may matter, it adds a ticket that
// lists the earlier work of other sources.
//
// feeder/submission_order.h writes tickets, and worker/program/execution_order.h obeys them.
#pragma once

#include <daglane/value.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"

namespace daglane {

// The first `count` submissions of a source, and what the ticket's holder must do about them.
struct Precedent {
  enum class Rule : uint32_t {
    // Wait until the actor has finished those calls.
    kAfterCalls,
    // The same, in a graph that other clients share. If the calls stop coming, their client has
    // stalled or died, and the actor skips the execution so that the others can go on.
    kAfterCallsOrSkip,
    // Wait until the actor has finished those executions, or the graph has ended.
    kAfterExecutions,
    // The same, but only on an actor that has a rank in both graphs. The ranks of the other graph
    // must also have joined their communicators.
    kAfterRanks,
    // Wait only for as long as the actor can get further with those executions.
    kOldestFirst,
    // The same, and log the first call that overtakes one of them.
    kOldestFirstOrLog,
    // Do not wait. A daemon feeds this execution's graph, and to its client it is that submission.
    kIdentity,
  };
  static constexpr int32_t kEveryActor = -1;

  bool awaits_calls() const { return rule == Rule::kAfterCalls || rule == Rule::kAfterCallsOrSkip; }

  uint64_t source = 0;
  uint64_t count = 0;
  // In the ticket of an execution, the position in its plan of the actor that this concerns.
  int32_t actor = kEveryActor;
  Rule rule{};
};

using Precedents = absl::InlinedVector<Precedent, 2>;

// A client's source for a graph that a daemon feeds, or for its calls to an actor, has the instance
// of that graph or actor in its low half, and a random number other than 0 in its high half. Other
// graphs' sources have only a low half.
constexpr uint64_t DaemonFedSource(uint32_t instance, uint32_t random) {
  return (uint64_t{random | 1} << 32) | instance;
}
constexpr std::optional<uint32_t> InstanceOfSource(uint64_t source) {
  return std::in_range<uint32_t>(source) ? std::nullopt
                                         : std::optional(static_cast<uint32_t>(source));
}

struct Ticket {
  // The number of the turn in which a graph's ranks join their communicators.
  static constexpr uint64_t kJoin = 0;

  static absl::StatusOr<Ticket> Parse(std::string_view bytes);
  void AppendTo(std::string& bytes) const;

  // For WithTicket. It may throw std::bad_alloc.
  Value ToValue() const;

  // That of a graph's own feeder is the number of its deployment. It is 0 for a caller that keeps
  // no order.
  uint64_t source = 0;
  // Counted from 1.
  uint64_t number = 0;
  Precedents precedents;
};

}  // namespace daglane
