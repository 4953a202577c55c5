// One call of a task's method, for one execution or ordinary call, or for a batch of them.
#pragma once

#include <memory>
#include <vector>

#include "worker/program/request.h"
#include "worker/program/task.h"

namespace daglane::worker {

class Job {
 public:
  // `execution` is the number of the first, or -1 for ordinary calls.
  void Begin(std::shared_ptr<Task> task, int64_t execution);
  // Moves from the operands.
  void Add(std::span<Value> operands, std::shared_ptr<Request> request);

  Task& task() const { return *task_; }
  size_t size() const { return requests_.size(); }

  // Call it once all have been added. It is valid until Finish.
  Task::Invocation Prepare();

  // Takes what the method returned, and lets go of the requests.
  void Finish(Value returned);
  // Requires Finish. Those of the execution at that position.
  std::span<Value> ResultsOf(size_t position) {
    return std::span(results_).subspan(position * task_->num_results(), task_->num_results());
  }

 private:
  bool is_batch() const { return task_->settings().batch() != 0; }
  // The part of a batch's result that is for one execution.
  Value ItemOf(const Value& whole, size_t position) const;
  // An error unless it has an item for each execution. A strided tensor is made contiguous.
  Value CheckBatch(Value whole) const;

  std::shared_ptr<Task> task_;
  int64_t execution_ = 0;
  std::vector<std::shared_ptr<Request>> requests_;
  std::vector<daglane_request*> request_pointers_;
  // Both have those of one execution, and then those of the next.
  std::vector<Value> args_;
  std::vector<Value> results_;
};

}  // namespace daglane::worker
