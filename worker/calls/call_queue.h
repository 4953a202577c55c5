// The ordinary calls that have been read and cannot start at once: those that wait for a batch,
// that a newer one may supersede, or that wait for a concurrent actor to have room.
#pragma once

#include <list>
#include <memory>
#include <vector>

#include "worker/calls/method_table.h"

namespace daglane::worker {

class CallQueue {
 public:
  // Hears what becomes of the calls of one connection, each of which has a number of its choosing.
  class Listener {
   public:
    virtual ~Listener() = default;

    // It has left the queue. No other work starts before it does.
    virtual void OnStart(const Ticket& ticket) = 0;
    // The result may view the actor's memory.
    virtual void OnResult(uint64_t call, Value result) = 0;
  };

  struct Call {
    // It must last until the call has its result, or the worker stops.
    Listener* listener;
    uint64_t number;
    Ticket ticket;
    std::vector<Value> args;
  };

  CallQueue(WorkerContext& context, const MethodTable& methods)
      : context_(context), methods_(methods) {}

  // Whether a listener that has calls of this task in the queue may add another.
  bool HasRoomFor(const Task& task) const;
  void Add(const std::shared_ptr<Task>& task, Call call);

  bool Runnable() const;
  // Starts one batch or call, if it can.
  void Advance();

 private:
  // The calls of one task, oldest first.
  struct Line {
    std::shared_ptr<Task> task;
    std::vector<Call> calls;
    Deadline due;
    // It has grown since the last Advance, so more calls may be waiting to be read.
    bool has_grown = false;

    size_t batch_size() const { return std::max(task->settings().batch(), 1); }
    bool is_full() const { return !task->settings().latest() && calls.size() >= batch_size(); }
  };

  bool CanStart(const Line& line) const;
  void Start(const std::shared_ptr<Task>& task, std::vector<Call> calls);

  WorkerContext& context_;
  const MethodTable& methods_;
  // Oldest first. None is empty.
  std::list<Line> lines_;
  uint64_t next_request_ = Request().id;
};

}  // namespace daglane::worker
