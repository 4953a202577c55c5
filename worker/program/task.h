// Running one task: a method call or a built-in op, with the checks around it.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "core/value/error_value.h"
#include "core/value/transport_hint_check.h"
#include "core/value/value_type.h"
#include "daglane/v1/plan.pb.h"
#include "transport/channel.h"
#include "worker/program/collective_context.h"
#include "worker/program/deferred_result.h"

namespace daglane::worker {

// What a graph's task has, and an ordinary call lacks.
struct TaskOptions {
  uint32_t deployment = 0;
  // It has a group if the task is in one.
  CollectiveContext collectives;
  // As in OpSettings.
  bool has_packed_weight = false;
};

class Task {
 public:
  // One call of its method or op.
  struct Invocation {
    int64_t execution = -1;
    // Those that the callee gets, which it may move from.
    std::span<Value> args;
    // One, or one for each execution of a batch.
    daglane_request* const* requests = nullptr;
    uint32_t batch_size = 0;
  };
  // Any thread may call it, with what a method has returned or promised.
  using OnReturn = absl::AnyInvocable<void(Value)>;

  // `gpu` may be null.
  static absl::StatusOr<Task> Create(const v1::PlannedTask& planned,
                                     const google::protobuf::Map<int, v1::PlannedValue>& values,
                                     const TaskSite& site, Actor& actor, GpuBackend* gpu,
                                     const TaskOptions& options = {});

  // It is 0 for an ordinary call.
  uint32_t deployment() const { return deployment_; }

  // Result number `result` may be borrowed from `channel`, rather than from an earlier one.
  void LendFrom(size_t result, ChannelWriter* channel) {
    results_[result].lenders.push_back(channel);
  }

  // Call for each step that sends the result or takes it as an argument.
  void CountUse(size_t result) { ++results_[result].num_uses; }

  // A tensor for a result, in a channel's slot if that can be, or an error.
  Value BorrowResult(uint32_t result, DType dtype, Dims shape) const;

  // The same, but null unless a channel lends it and the result has no other use. So its reader
  // cannot tell it from a copy.
  Value BorrowIfOnlySent(uint32_t result, DType dtype, Dims shape) const;

  // Null unless it runs together with other tasks. Every rank must have arrived before Run.
  group::Group* group() const { return collectives_.group; }

  TaskSite site() const { return {name_, actor_, node_}; }
  // Its own, or else its method's.
  const v1::MethodDef& settings() const { return traits_.settings; }
  bool coalesces() const { return coalesces_; }
  bool is_async() const { return traits_.is_async; }
  size_t num_operands() const { return is_constant_.size(); }
  bool is_constant(size_t operand) const { return is_constant_[operand]; }
  size_t num_results() const { return results_.size(); }

  // The error or skip that stands for each result if the task is not to run with these arguments,
  // of which its condition is the last. Otherwise null.
  Value Preempt(std::span<const Value> args) const;

  // Consumes `args`, and sets every result. It is Preempt, Invoke and Finish in one.
  void Run(int64_t execution, daglane_request* request, std::span<Value> args,
           std::span<Value> results);

  // Returns an error or the one result, which for several is a list of them. It waits for a result
  // that the method defers.
  Value Invoke(const Invocation& invocation);
  // The same, without waiting. It may run on several threads at once, and what `on_return` gets
  // views none of the actor's memory.
  void InvokeConcurrently(const Invocation& invocation, OnReturn on_return);

  // Sets one execution's results from what was returned for it, and checks them.
  void Finish(Value&& returned, std::span<Value> results);

 private:
  struct Result {
    absl::Status Check(const Value& value);

    TransportHintCheck hint_check;
    // What a method or a fold is declared to return.
    std::optional<ValueType> type;
    std::vector<ChannelWriter*> lenders;
    int num_uses = 0;
  };

  // What a method's pointer to its daglane_call really points to.
  struct CallFrame : daglane_call {
    std::shared_ptr<DeferredResult>& deferred;
  };

  Task() = default;

  static daglane_value Borrow(const daglane_call* call, uint32_t result, uint8_t dtype,
                              const int64_t* shape, uint64_t rank);
  static daglane_value BorrowOnGpu(const daglane_call* call, uint32_t result, uint8_t dtype,
                                   const int64_t* shape, uint64_t rank);
  static daglane_value Copy(const daglane_call* call, const daglane_value* tensor, uint32_t to_gpu);
  static daglane_promise* Defer(const daglane_call* call);
  static daglane_value RunCollective(const daglane_call* call, const char* op,
                                     const daglane_value* attrs, const daglane_value* in,
                                     const daglane_value* out);

  absl::StatusOr<Method> FindMethod(const v1::PlannedTask& planned, Actor& actor, GpuBackend* gpu,
                                    const TaskOptions& options) const;
  std::span<ChannelWriter* const> LendersOf(uint32_t result) const;

  Value Call(const Invocation& invocation, std::shared_ptr<DeferredResult>& deferred);
  // Makes an error say where it arose, and tells the actor's process groups of it.
  Value Attribute(Value returned, int64_t execution) const;
  Value CheckCondition(const Value& condition) const;
  Value InvokeUnlessPreempted(const Invocation& invocation, std::span<const Value> args);
  void Split(Value returned, std::span<Value> results) const;

  std::string name_;
  std::string actor_;
  std::string node_;
  uint32_t deployment_ = 0;
  Method method_;
  MethodTraits traits_;
  bool has_condition_ = false;
  // It is the op `coalesce`, which takes skipped arguments.
  bool coalesces_ = false;
  std::vector<bool> is_constant_;
  bool takes_packed_lists_ = false;
  std::vector<Value> keywords_;
  std::vector<Result> results_;
  Gpu* gpu_ = nullptr;
  daglane_gpu gpu_for_calls_{};
  CollectiveContext collectives_;
  daglane_group group_for_calls_{};
};

}  // namespace daglane::worker
