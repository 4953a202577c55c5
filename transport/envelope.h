// What every value of a serving graph travels with. Executions may overtake each other there, so a
// value must say which one it is of.
//
// It goes where another graph's value has its ticket, and has the ticket after it.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

#include "core/base/limits.h"
#include "core/value/error_value.h"
#include "core/value/python_type_tag.h"

namespace daglane {

// Which of a graph's actors with replicas, and which replica of that.
struct Replica {
  template <class Message>
  static Replica From(const Message& message) {
    return {static_cast<uint8_t>(message.set()), static_cast<uint8_t>(message.index())};
  }
  bool operator==(const Replica&) const = default;

  uint8_t set = 0;
  uint8_t index = 0;
};

// The replicas that an execution visits.
struct ReplicaChoice {
  // It visits none of that set.
  static constexpr uint8_t kNone = kMaxReplicas;

  // An end of a channel that is no replica is always visited.
  bool Visits(std::optional<Replica> replica) const {
    return !replica || chosen[replica->set] == replica->index;
  }
  auto operator<=>(const ReplicaChoice&) const = default;

  // By set.
  std::array<uint8_t, kMaxReplicaSets> chosen{};
};

struct Envelope {
  enum Flag : uint64_t {
    // The request's state is released once this execution has passed.
    kEndsRequest = 1,
    // It only does that, and every task is skipped.
    kRunsNothing = 2,
    // It is no execution, but the signal on which the ranks join their communicators.
    kJoin = 4,
    // The writer is sending the next value on this channel too, so a batch should wait for it.
    kMoreFollow = 8,
    // It is no execution, but the news that a replica has died. `request` is its set and `step` its
    // index, and the value is the error for the executions that wait for it.
    kReplicaLost = 16,
  };

  // Takes it off the front of `bytes`. One that is damaged is all zeros.
  static Envelope TakeFrom(std::string_view& bytes) {
    Envelope envelope;
    if (bytes.size() < sizeof envelope) return envelope;
    std::memcpy(&envelope, bytes.data(), sizeof envelope);
    bytes.remove_prefix(sizeof envelope);
    return envelope;
  }

  // For WithTicket. `ticket` is a Ticket's bytes, or empty. It may throw std::bad_alloc.
  Value ToValue(std::string_view ticket) const {
    const std::string_view own(reinterpret_cast<const char*>(this), sizeof *this);
    return WithPythonType(Value::Bytes(ticket.empty() ? own : std::string(own).append(ticket)),
                          PythonType::kTicket);
  }

  bool has(Flag flag) const { return (flags & flag) != 0; }

  // It grows with each execution. Those that are in flight together differ in the bits below
  // max_inflight, rounded up to a power of two, so those bits are the execution's *place*.
  uint64_t execution = 0;
  uint64_t request = 0;
  uint64_t step = 0;
  // Tells the clients of a published graph apart.
  uint64_t client = 0;
  uint64_t flags = 0;
  ReplicaChoice replicas{};
};

// The error that ends a serving graph if a value has come without its envelope, as one does for
// which there was no memory.
inline Value LostEnvelope(const Value& arrived) {
  return PackError({ErrorCode::kChannelFailed,
                    std::string("a value was lost, and with it the knowledge of its execution: ")
                        .append(ToStatus(arrived).message())});
}

}  // namespace daglane
