// Running one task: a method call or a built-in op, with the checks around it.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/value/error_value.h"
#include "core/value/transport_hint_check.h"
#include "core/value/value_type.h"
#include "daglane/v1/plan.pb.h"
#include "transport/channel.h"
#include "worker/program/collective_context.h"

namespace daglane::worker {

class Task {
 public:
  // The strings that `site` views must outlive the task. `gpu` may be null, and `collectives` has a
  // group if the task is in one.
  static absl::StatusOr<Task> Create(const v1::PlannedTask& planned,
                                     const google::protobuf::Map<int, v1::PlannedValue>& values,
                                     const TaskSite& site, Actor& actor, GpuBackend* gpu,
                                     const CollectiveContext& collectives = {});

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

  // Consumes `args`, and sets every result, to an error if the task fails or an argument is one.
  void Run(int64_t execution, std::span<Value> args, std::span<Value> results);

 private:
  struct Result {
    absl::Status Check(const Value& value);

    TransportHintCheck hint_check;
    // What a method or a fold is declared to return.
    std::optional<ValueType> type;
    std::vector<ChannelWriter*> lenders;
    int num_uses = 0;
  };

  Task() = default;

  static daglane_value Borrow(const daglane_call* call, uint32_t result, uint8_t dtype,
                              const int64_t* shape, uint64_t rank);
  static daglane_value BorrowOnGpu(const daglane_call* call, uint32_t result, uint8_t dtype,
                                   const int64_t* shape, uint64_t rank);
  static daglane_value Copy(const daglane_call* call, const daglane_value* tensor, uint32_t to_gpu);
  static daglane_value RunCollective(const daglane_call* call, const char* op,
                                     const daglane_value* attrs, const daglane_value* in,
                                     const daglane_value* out);

  absl::StatusOr<Method> FindMethod(const v1::PlannedTask& planned, Actor& actor,
                                    GpuBackend* gpu) const;
  std::span<ChannelWriter* const> LendersOf(uint32_t result) const;

  // Either an error or the one result, which for several is a list of them.
  Value Invoke(int64_t execution, std::span<Value> args);
  void Split(Value returned, std::span<Value> results) const;

  TaskSite site_;
  Method method_;
  bool takes_packed_lists_ = false;
  std::vector<Value> keywords_;
  std::vector<Result> results_;
  Gpu* gpu_ = nullptr;
  daglane_gpu gpu_for_calls_{};
  CollectiveContext collectives_;
  daglane_group group_for_calls_{};
};

}  // namespace daglane::worker
