// What the outputs of one step mean for its request: whether they are an item, whether it goes on,
// and with which inputs.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "daglane/v1/plan.pb.h"
#include "feeder/signature.h"

namespace daglane::client {

class StepRules {
 public:
  // Where a request has got to.
  struct Progress {
    // The number and the inputs of its next step.
    uint64_t step = 0;
    std::vector<Value> inputs;
    // By output: those that a graph with a generator makes in the first step alone.
    std::vector<Value> made_once;
  };

  struct Outcome {
    bool has_item = false;
    bool is_last = true;
    // The error that ends the request, or null.
    Value error;
  };

  StepRules(const v1::Plan& plan, std::vector<Signature::Input> inputs);

  // The caller's outputs, and then those that only these rules read.
  size_t num_results() const { return names_.size(); }

  // Moves the request on to its next step. It puts into `results` what only the first step made.
  Outcome Finish(Progress& progress, std::span<Value> results) const;

 private:
  Outcome FinishItem(Progress& progress, std::span<Value> results) const;
  // Whether the step is the last.
  absl::StatusOr<bool> FinishRepeat(Progress& progress, std::span<const Value> results) const;

  v1::Steps steps_;
  std::vector<Signature::Input> inputs_;
  // Both are by result.
  std::vector<std::string> names_;
  std::vector<bool> is_made_once_;
};

}  // namespace daglane::client
