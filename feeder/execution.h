// One request to a graph or an actor, and its outputs as they arrive.
#pragma once

#include <daglane/value.h>

#include <atomic>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "core/value/object_pool.h"
#include "transport/ipc/waiter.h"

namespace daglane::client {

class Feeder;

// Stands for every output where one is expected.
inline constexpr int kAllOutputs = -1;

// Any thread may use one. Dropping it cancels nothing: its feeder holds it until it has finished.
class Execution {
 public:
  // For Pooled alone; a feeder makes them.
  Execution(std::shared_ptr<Feeder> feeder, uint64_t number, size_t num_outputs);
  Execution(const Execution&) = delete;
  Execution& operator=(const Execution&) = delete;
  ~Execution();

  const Feeder& feeder() const { return *feeder_; }
  uint64_t number() const { return number_; }
  size_t num_outputs() const { return num_outputs_; }
  // Whether all of its outputs have been collected.
  bool has_finished() const { return finished_; }

  // Whether the output has arrived by the deadline. With one that is past, it does not block.
  bool Wait(int output, Deadline deadline = kNever);

  // Waits for an output, and returns it or the error in its place, as often as asked.
  Value Get(size_t output);

  // What an output comes from, for messages: a task, or an ordinary call of a named method.
  std::string MakerOf(size_t output) const;

  // An error if this thread runs the actor that has yet to answer this call, and otherwise null.
  // Get returns that error in place of waiting for ever.
  Value CheckForSelfWait() { return method_.is_null() ? Value() : SelfWaitError(); }

  // Has its tasks that have not started skipped. It does not wait, and an ordinary call ignores it.
  void Cancel();

  // Get in two steps, for a caller that fetches an output once, and would like to be its only
  // holder. Unlike Get, it leaves lists packed.
  bool WaitToFetch(size_t output, Deadline deadline);
  Value Take(size_t output);

  // These are for a request that was submitted with `wants_items`.

  // Whether it has an item, or has finished, by the deadline.
  bool WaitForItem(Deadline deadline);
  // The oldest item that has been collected.
  std::optional<Value> TakeItem();
  // Lets the request run that many more steps ahead of its reader.
  void Grant(uint32_t items);

 private:
  friend class Feeder;

  struct Output {
    Value value;
    std::atomic<bool> arrived = false;
    // What it counts for in the feeder's unfetched bytes.
    std::atomic<uint64_t> charge = 0;
  };

  // They follow the Execution in its block.
  std::span<Output> outputs() { return {reinterpret_cast<Output*>(this + 1), num_outputs_}; }

  bool Has(int output) {
    return (output == kAllOutputs ? finished_ : outputs()[output].arrived).load();
  }
  Value SelfWaitError();
  void Refund(Output& output);
  void MarkSeen();

  std::shared_ptr<Feeder> feeder_;
  uint64_t number_;
  size_t num_outputs_;
  // For an ordinary call.
  Value method_;
  std::atomic<bool> finished_ = false;
  // It has finished, and nobody has been told so.
  std::atomic<bool> unseen_ = false;
  // Guarded by the feeder's mutex.
  size_t missing_;
  std::unique_ptr<std::deque<Value>> items_;
  std::atomic<bool> has_items_ = false;
};

using ExecutionRef = Pooled<Execution>;

}  // namespace daglane::client
