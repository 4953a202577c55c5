// Part of placement: the unclaimed shares of one node's GPUs.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "daglane/v1/graph.pb.h"

namespace daglane::scheduler {

// Shares are counted in whole units, so that fractions add up exactly.
inline constexpr int kWholeGpu = 10'000;

int ToShare(double fraction);

// `share` of each of `count` different GPUs, which are those in `ids` if there are any.
struct GpuDemand {
  static GpuDemand Of(const v1::ActorDef& actor);

  int64_t total() const { return int64_t{count} * share; }

  int count = 0;
  int share = 0;
  std::span<const int> ids;
};

class GpuPool {
 public:
  explicit GpuPool(int num_gpus) : free_(num_gpus, kWholeGpu) {}

  int size() const { return static_cast<int>(free_.size()); }
  int free(int gpu) const { return free_[gpu]; }
  int64_t total_free() const;

  // Claims GPUs for `demand`, and returns them, or claims nothing. Of those with room, it prefers
  // the lowest `aversion`, and then the fullest, which leaves whole GPUs for those who need them.
  std::optional<std::vector<int>> Claim(const GpuDemand& demand,
                                        absl::FunctionRef<int(int)> aversion);

  // Changes what is free of one GPU by `share`.
  void Adjust(int gpu, int share) { free_[gpu] += share; }

 private:
  std::vector<int> free_;
};

}  // namespace daglane::scheduler
