// One graph's counters on one node: a shared file in which its processes count what they do, and
// find which executions to skip.
//
//   Header | a Limit for each execution in flight | a ProcessCounters for each process
//   a ChannelCounters for each end of a channel | a ring of Events for each process
//
// Each field has one writer, so none needs a locked instruction. If a process is killed, its
// counters keep their last values. The rings cost no memory until a trace is asked for.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <ctime>
#include <memory>
#include <optional>
#include <span>

#include "transport/ipc/shared_memory.h"

namespace daglane {

// Nanoseconds on the steady clock.
inline int64_t ReadClock(clockid_t clock = CLOCK_MONOTONIC) {
  timespec now{};
  clock_gettime(clock, &now);
  return (now.tv_sec * 1'000'000'000) + now.tv_nsec;
}

// The same as of the kernel's last tick, a few milliseconds ago at most. It costs far less.
inline int64_t ReadTick() { return ReadClock(CLOCK_MONOTONIC_COARSE); }

// A number that one thread writes, and that another process may read.
template <class T>
class Gauge {
 public:
  T get() const { return value_.load(std::memory_order_acquire); }
  void set(T value) { value_.store(value, std::memory_order_release); }
  void add(T amount) { set(get() + amount); }

 private:
  alignas(sizeof(T)) std::atomic<T> value_;
};

// A step of a program, by the position in the plan of its channel or task.
struct Position {
  // The numbers are those of v1.TraceEvent.Kind.
  enum class Kind : int32_t { kNone, kReceive, kRun, kSend, kSkip };

  Kind kind = Kind::kNone;
  int32_t subject = 0;
};

// Durations in nanoseconds, in eight buckets for each doubling.
struct Durations {
  static size_t BucketOf(uint64_t nanoseconds) {
    const int shift = std::max(static_cast<int>(std::bit_width(nanoseconds)) - 4, 0);
    return std::min<size_t>((8 * static_cast<size_t>(shift)) + (nanoseconds >> shift),
                            kBuckets - 1);
  }
  static uint64_t EndOf(size_t bucket) {
    return bucket < 8 ? bucket + 1 : ((bucket % 8) + 9) << ((bucket / 8) - 1);
  }

  void Add(int64_t nanoseconds) {
    counts[BucketOf(nanoseconds)].add(1);
    total.add(nanoseconds);
  }

  // Up to nearly five hours.
  static constexpr size_t kBuckets = 336;

  std::array<Gauge<uint64_t>, kBuckets> counts;
  Gauge<int64_t> total;
};

struct alignas(128) ProcessCounters {
  // An actor uses neither `submitted` nor `failed_outputs`, and a feeder none of the next three.
  Gauge<uint64_t> submitted;
  Gauge<uint64_t> finished;
  Gauge<uint64_t> failed_outputs;
  // A task is charged the ticks that fall within it, which comes out right on average.
  Gauge<int64_t> busy;
  // Where its program last had to stop, and when.
  Gauge<Position> waiting;
  Gauge<int64_t> since;
  // Counts of events. The daemon writes the last.
  Gauge<uint64_t> recorded;
  Gauge<uint64_t> dropped;
  Gauge<uint64_t> taken;
  // An actor's calls of batched methods, the executions in them, and the tasks that it has skipped.
  Gauge<uint64_t> batches;
  Gauge<uint64_t> batched;
  Gauge<uint64_t> skipped;
  // A feeder's, if its graph streams.
  Gauge<uint64_t> open_requests;
  Durations times;
};

struct ChannelCounters {
  Gauge<uint64_t> values;
  Gauge<uint64_t> bytes;
};

struct Event {
  Position position;
  uint64_t execution;
  int64_t start;
  int64_t end;
};

class SharedCounters {
 public:
  static constexpr size_t kRingEvents = 1 << 15;
  // Each process's channel counters start at a multiple of this, so that no two share a cache line.
  static constexpr uint32_t kChannelEndStride = 8;
  // The deadline of an execution that is cancelled.
  static constexpr int64_t kCancelled = 0;
  // That of one that an actor has skipped under Precedent::Rule::kAfterCallsOrSkip.
  static constexpr int64_t kCallsMissing = 1;
  static constexpr int64_t kEarliestDeadline = 2;

  struct Size {
    // A power of two, and at least the number of executions in flight.
    uint32_t num_limits;
    uint32_t num_processes;
    uint32_t num_channel_ends;
  };

  // For the daemon.
  static absl::StatusOr<std::shared_ptr<SharedCounters>> Create(Size size);
  int fd() const { return file_.get(); }
  uint64_t ring_bytes() const { return rings_.size_bytes(); }
  absl::Status ReserveRings() const;
  // Processes record events until then, by ReadTick.
  void TraceUntil(int64_t end) const { header_->traced_until.set(end); }

  // For the others.
  static absl::StatusOr<std::shared_ptr<SharedCounters>> Open(const UniqueFd& file, Size size);
  bool tracing() const {
    const int64_t end = header_->traced_until.get();
    return end != 0 && ReadTick() < end;
  }

  // The feeder sets these on its own node, and the daemon on the others.
  void SetDeadline(uint64_t execution, int64_t deadline) const {
    Limit& limit = limits_[execution & (limits_.size() - 1)];
    limit.deadline.set(deadline);
    limit.number.set(execution + 1);
  }
  std::optional<int64_t> DeadlineOf(uint64_t execution) const {
    const Limit& limit = limits_[execution & (limits_.size() - 1)];
    if (limit.number.get() != execution + 1) return std::nullopt;
    return limit.deadline.get();
  }

  std::span<ProcessCounters> processes() const { return processes_; }
  std::span<ChannelCounters> channel_ends() const { return channel_ends_; }
  Event& event(size_t process_counters, uint64_t count) const {
    return rings_[(process_counters * kRingEvents) + (count % kRingEvents)];
  }

 private:
  struct alignas(128) Header {
    Gauge<int64_t> traced_until;
  };

  struct Limit {
    // One more than the execution that it is for.
    Gauge<uint64_t> number;
    Gauge<int64_t> deadline;
  };

  struct Offsets;

  SharedCounters() = default;

  UniqueFd file_;
  Mapping mapping_;
  Header* header_ = nullptr;
  std::span<Limit> limits_;
  std::span<ProcessCounters> processes_;
  std::span<ChannelCounters> channel_ends_;
  std::span<Event> rings_;
};

}  // namespace daglane
