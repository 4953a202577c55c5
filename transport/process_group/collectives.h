// The collectives of one rank of a process group.
//
// As in a graph's group, the ranks first compare headers, and a disagreement fails that collective
// on all of them and leaves them in step. The algorithms are the same too.
#pragma once

#include "transport/process_group/rank_context.h"

namespace daglane::group {

// For one thread at a time. Tensors are contiguous and in host memory.
class Collectives {
 public:
  struct Operation {
    // As PyTorch calls it.
    std::string_view name;
    // From RaiseLog::BeginCollective.
    Turn turn;
    double timeout_seconds;
    Variant variant = Variant::kNone;
  };

  Collectives(RankContext& context, Lane& lane);

  // Requires that the collective can take `in`, and that `out` has room for the result. It splits
  // and joins both as if they had one dimension. They may overlap.
  absl::Status Run(const Operation& operation, const Collective& collective, const Tensor& in,
                   const Tensor& out);

  // For the variants from kBarrier on. The lists are by the rank at the other end, and have null
  // where nothing goes. Each tensor must have the type that its receiver expects.
  absl::Status RunExchange(const Operation& operation, int root, std::vector<Value> sends,
                           std::span<const Value> receives);

 private:
  absl::Status Agree(const Operation& operation, const Collective& collective, const Tensor& in);
  absl::Status GatherHeaders(const Turn& turn);
  // Says whether every header is there. It drops those of executions that have failed.
  absl::StatusOr<bool> TakeHeaders(const Turn& turn);
  absl::Status CompareStamps() const;
  // Returns what each rank says that it sends and expects.
  absl::StatusOr<std::vector<Value>> AgreeOnTypes(std::span<const Value> sends,
                                                  std::span<const Value> receives);
  // Ends the group if the channels have failed.
  absl::Status Finish(const absl::Status& outcome);
  void Await(absl::FunctionRef<bool()> ready, absl::FunctionRef<std::vector<int>()> awaited);

  RankContext& context_;
  Waiter& waiter_;
  PeerChannels& peers_;
  const Operation* operation_ = nullptr;
  // That of the operation, once it has had to wait.
  std::optional<Deadline> deadline_;
  // By rank. Another rank's may be left from a collective that failed here before that rank began
  // it.
  std::vector<Value> headers_;
};

}  // namespace daglane::group
