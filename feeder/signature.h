// What a caller must know of a graph: its inputs, its outputs and its limits.
#pragma once

#include <chrono>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/value/value_type.h"

namespace daglane::v1 {
class Plan;
}

namespace daglane::client {

struct Signature {
  struct Input {
    std::string name;
    ValueType type;

    // As Signature::Conform.
    absl::Status Conform(Value& value) const;
  };

  struct Output {
    std::string name;
    // "task 't' on actor 'a' (node n)", for messages. For an actor, it is " on node n".
    std::string maker;
  };

  static Signature Of(const v1::Plan& plan);
  // For ordinary calls; see call_backend.h.
  static Signature OfActor(std::string_view name, std::string_view node);

  absl::StatusOr<size_t> FindInput(std::string_view input) const;
  absl::StatusOr<size_t> FindOutput(std::string_view output) const;

  // Puts named inputs in order. Each must be there once.
  absl::StatusOr<std::vector<Value>> Arrange(std::span<const Value::Entry> named) const;

  // Checks the values against the inputs' declared types, and makes tensors of numbers and lists
  // where there is a dtype.
  absl::Status Conform(std::span<Value> values) const;

  // "graph 'g'" or "actor 'a'", for messages.
  std::string subject;
  std::vector<Input> inputs;
  // Its executions are ordinary calls, whose arguments follow the inputs.
  bool is_actor = false;
  // That actor runs in this process.
  bool is_own_actor = false;
  std::vector<Output> outputs;
  // Each output comes for the requests in the order of their submission.
  bool is_ordered = true;
  // A request runs as several steps.
  bool streams = false;
  // How many requests may be unfinished.
  size_t max_inflight = 0;
  uint64_t max_unfetched_bytes = 0;
  // A request pauses while its unread items hold this much.
  uint64_t max_unread_bytes = 0;
  std::chrono::nanoseconds long_wait{};
  // The feeder's only user learns from TakeNews what has happened.
  bool keeps_news = false;
  // Gets the sentence about each long wait. If this is null, that goes to standard error.
  std::function<void(const std::string&)> on_long_wait;
};

// The error value that is sent in place of an input.
Value InputFailure(std::string_view input, ErrorCode code, const absl::Status& cause);

// The plan's outputs after this many are other replicas' copies of earlier ones.
int NumDistinctOutputs(const v1::Plan& plan);

}  // namespace daglane::client
