#include "scheduler/passes/gpu_pool.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace daglane::scheduler {

// Rounds down, so that three thirds fit on one GPU, but not because 0.29 * 10000 is 2899.99...
int ToShare(double fraction) { return static_cast<int>(std::floor((fraction * kWholeGpu) + 1e-6)); }

GpuDemand GpuDemand::Of(const v1::ActorDef& actor) {
  const std::span<const int> ids(actor.gpu_ids().data(), actor.gpu_ids().size());
  const int count =
      ids.empty() ? static_cast<int>(std::ceil(actor.num_gpus())) : actor.gpu_ids_size();
  if (count == 0) return {};
  return {count, actor.has_num_gpus() ? ToShare(actor.num_gpus() / count) : kWholeGpu, ids};
}

int64_t GpuPool::total_free() const {
  return std::accumulate(free_.begin(), free_.end(), int64_t{0});
}

std::optional<std::vector<int>> GpuPool::Claim(const GpuDemand& demand,
                                               absl::FunctionRef<int(int)> aversion) {
  auto has_room = [&](int gpu) { return gpu < size() && free_[gpu] >= demand.share; };
  std::vector<int> chosen(demand.ids.begin(), demand.ids.end());
  if (!std::ranges::all_of(chosen, has_room)) return std::nullopt;
  if (chosen.empty() && demand.count != 0) {
    for (int gpu = 0; gpu < size(); ++gpu) {
      if (has_room(gpu)) chosen.push_back(gpu);
    }
    if (std::ssize(chosen) < demand.count) return std::nullopt;
    std::ranges::sort(chosen, {},
                      [&](int gpu) { return std::tuple(aversion(gpu), free_[gpu], gpu); });
    chosen.resize(demand.count);
  }
  for (const int gpu : chosen) free_[gpu] -= demand.share;
  return chosen;
}

}  // namespace daglane::scheduler
