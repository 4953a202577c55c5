// Runs ordinary calls. A call is a task with one result, which is made when a method is first
// called with such arguments.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "transport/stream/call_header.h"
#include "worker/program/task.h"
#include "worker/program/worker_context.h"

namespace daglane::worker {

class MethodTable {
 public:
  MethodTable(WorkerContext& context, std::string actor)
      : context_(context), actor_(std::move(actor)) {}

  // Consumes `args`. The result may view the actor's memory, and has no tensor on a GPU.
  Value Call(const stream::CallHeader& header, std::span<Value> args);

 private:
  struct Entry {
    // The task views this.
    std::string method;
    // A fence has none.
    std::optional<Task> task;
    // The task's. The worker opens its GPU when something first needs that.
    GpuBackend* gpu = nullptr;
  };

  absl::StatusOr<Value> TryCall(const stream::CallHeader& header, std::span<Value> args);
  absl::StatusOr<Entry*> Find(std::string_view signature);

  WorkerContext& context_;
  const std::string actor_;
  absl::flat_hash_map<std::string, std::unique_ptr<Entry>> entries_;
};

}  // namespace daglane::worker
