// The methods that ordinary calls name. A call is a task with one result, which is made when a
// method is first called with such arguments.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "transport/stream/call_header.h"
#include "transport/telemetry/shared_counters.h"
#include "worker/program/request.h"
#include "worker/program/task.h"
#include "worker/program/worker_context.h"

namespace daglane::worker {

class MethodTable {
 public:
  struct Entry {
    // Null for a fence.
    std::shared_ptr<Task> task;
    // The task's. The worker opens its GPU when something first needs that.
    GpuBackend* gpu = nullptr;
    // Its calls wait in the CallQueue, since they are batched, superseded or run concurrently.
    bool is_queued = false;
  };

  MethodTable(WorkerContext& context, std::string actor)
      : context_(context), actor_(std::move(actor)) {}

  // Puts a call's arguments on the device that they left, and finds its method. The entry is valid
  // until the next call of this.
  absl::StatusOr<const Entry*> Prepare(const stream::CallHeader& header, std::span<Value> args);

  // Runs a call that is not queued, and consumes `args`.
  Value Call(const Entry& entry, std::span<Value> args);

  // For a call that is about to start: the error to give in its place if it has been cancelled, and
  // otherwise null.
  Value CheckCancelled(const Task& task, const Ticket& ticket) const {
    if (!context_.commands.cancelled_calls().Take(ticket.source, ticket.number)) [[likely]] {
      return {};
    }
    return TaskFailure(task.site(),
                       {ErrorCode::kCancelled, "the call was cancelled before it started."});
  }

  // Calls `run`, and meanwhile has the worker's status say that it is in that method.
  template <class Run>
  void Announced(const Task& task, const Run& run) const {
    StatusPage& status = context_.status;
    status.method.Set(task.site().task);
    status.since.store(ReadTick(), std::memory_order_relaxed);
    status.activity.store({.task = Activity::kCall}, std::memory_order_release);
    run();
    status.activity.store({}, std::memory_order_release);
  }

  // What to send for a result. It may view the actor's memory, and has no tensor on a GPU.
  Value ForCaller(Value result) const;

 private:
  absl::StatusOr<const Entry*> Find(std::string_view signature);

  WorkerContext& context_;
  const std::string actor_;
  absl::flat_hash_map<std::string, Entry> entries_;
  Request request_;
};

}  // namespace daglane::worker
