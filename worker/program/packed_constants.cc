#include "worker/program/packed_constants.h"

#include <algorithm>

#include "worker/ops/ops.h"
#include "worker/ops/packed_weight.h"

namespace daglane::worker {

std::set<int> ChooseConstantsToPack(const internal::Install& install) {
  auto is_float32 = [&](int value) {
    const auto found = install.values().find(value);
    return found != install.values().end() && found->second.dtype() == v1::DTYPE_FLOAT32;
  };
  auto is_large_constant = [&](int value) {
    const auto& dims = install.values().at(value).shape().dims();
    return install.constants().contains(value) && dims.size() == 2 && dims[0] >= kPanelRows &&
           dims[1] > 0;
  };
  std::set<int> weights;
  std::set<int> others;
  for (const auto& [index, task] : install.tasks()) {
    const bool can_pack = task.op() == "linear" && std::ranges::all_of(task.args(), is_float32) &&
                          is_large_constant(task.args(1));
    for (int i = 0; i < task.args_size(); ++i)
      (can_pack && i == 1 ? weights : others).insert(task.args(i));
  }
  std::erase_if(weights, [&](int value) { return others.contains(value); });
  return !weights.empty() && PrefersPackedWeights() ? weights : std::set<int>();
}

}  // namespace daglane::worker
