// The collectives, their settings, and the type of each one's result. As with the built-in ops, the
// compiler applies these rules to what it knows and the worker to the real arguments.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "core/value/value_type.h"

namespace daglane {

enum class CollectiveOp : uint8_t {
  kAllReduce,
  kAllGather,
  kReduceScatter,
  kAllToAll,
  kBroadcast,
  kPermute
};
inline constexpr std::array<std::string_view, 6> kCollectiveNames = {
    "all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast", "collective_permute"};

enum class Reduction : uint8_t { kSum, kMul, kMin, kMax, kMean, kAnd, kOr, kXor };
inline constexpr std::array<std::string_view, 8> kReductionNames = {"sum",  "mul", "min", "max",
                                                                    "mean", "and", "or",  "xor"};

constexpr bool IsBitwise(Reduction reduce) { return reduce >= Reduction::kAnd; }

// Case does not matter.
std::optional<CollectiveOp> FindCollective(std::string_view name);

// A contiguous tensor as equal blocks along one dimension. Block p is `count` runs of `run` bytes,
// which start at p * run and lie `pitch` apart.
struct Blocks {
  static Blocks Whole(const Tensor& tensor) { return {1, tensor.num_bytes(), tensor.num_bytes()}; }
  // `dim` may be negative.
  static Blocks Along(const Tensor& tensor, int64_t dim, int num_blocks);

  size_t bytes() const { return count * run; }

  size_t count;
  size_t run;
  size_t pitch;
};

// One collective, for one group. Ranks are positions in that group.
struct Collective {
  static constexpr int kNobody = -1;

  // `attrs` is a map or null, without `groups`.
  static absl::StatusOr<Collective> Parse(CollectiveOp op, const Value& attrs, int size);

  std::string_view name() const { return kCollectiveNames[static_cast<size_t>(op)]; }
  bool reduces() const {
    return op == CollectiveOp::kAllReduce || op == CollectiveOp::kReduceScatter;
  }
  // Whether each rank is sent a different block of an input, and whether it joins what it is sent.
  bool splits() const {
    return op == CollectiveOp::kReduceScatter || op == CollectiveOp::kAllToAll;
  }
  bool joins() const { return op == CollectiveOp::kAllGather || op == CollectiveOp::kAllToAll; }

  // Whether the result of rank `to` depends on the input of rank `from`.
  bool Flows(int from, int to) const {
    if (op == CollectiveOp::kPermute) return sources[to] == from;
    return op != CollectiveOp::kBroadcast || from == root;
  }

  Blocks InputBlocks(const Tensor& in) const {
    return splits() ? Blocks::Along(in, split_dim, size) : Blocks::Whole(in);
  }
  Blocks OutputBlocks(const Tensor& out) const {
    return joins() ? Blocks::Along(out, join_dim, size) : Blocks::Whole(out);
  }

  absl::StatusOr<ValueType> ResultType(const ValueType& input) const;

  // What NCCL lacks for this, such as "the reduction 'and'". Empty if nothing is known to be
  // missing.
  std::string NcclLacks(std::optional<DType> dtype) const;

  CollectiveOp op;
  int size;
  Reduction reduce = Reduction::kSum;
  double scale = 1;
  int64_t split_dim = 0;
  int64_t join_dim = 0;
  int root = 0;
  // For a permutation: whose input each rank gets.
  absl::InlinedVector<int, 8> sources;
};

// Whether such elements can be reduced so.
absl::Status CheckReduction(Reduction reduce, DType dtype);

}  // namespace daglane
