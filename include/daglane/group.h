// Collectives that a method calls itself, on tensors of its own. Get one from Context::group().
//
// Every rank must make the same calls in the same order, with inputs of one type and shape. Each
// call waits for the others. If a rank disagrees, or has left its method, the call throws on all.
#pragma once

#include <daglane/actor_abi.h>
#include <daglane/tensor.h>

#include <utility>
#include <vector>

namespace daglane {

struct ReduceOptions {
  // sum, mul, min, max, mean, and or or.
  std::string_view reduce = "sum";
  double scale = 1;
};

// `out` has the result's type and shape, and may be `in`. It may be a borrowed output, a view of
// the actor's own memory, or any other tensor; one that is shared first becomes a copy of itself.
// On the GPU, the work is in the order of Context::stream().
class Group {
 public:
  explicit Group(const daglane_call& call) : call_(call) {}

  int rank() const { return call_.group->rank; }
  int size() const { return call_.group->size; }

  void AllReduceOut(Tensor& out, const Tensor& in, const ReduceOptions& options = {}) const {
    Run("all_reduce", out, in, {{"reduce", options.reduce}, {"scale", options.scale}});
  }
  void AllGatherOut(Tensor& out, const Tensor& in, int64_t dim = 0) const {
    Run("all_gather", out, in, {{"dim", dim}});
  }
  void ReduceScatterOut(Tensor& out, const Tensor& in, int64_t dim = 0,
                        const ReduceOptions& options = {}) const {
    Run("reduce_scatter", out, in,
        {{"dim", dim}, {"reduce", options.reduce}, {"scale", options.scale}});
  }
  void AllToAllOut(Tensor& out, const Tensor& in, int64_t split_dim = 0,
                   int64_t concat_dim = 0) const {
    Run("all_to_all", out, in, {{"split_dim", split_dim}, {"concat_dim", concat_dim}});
  }
  void BroadcastOut(Tensor& out, const Tensor& in, int root = 0) const {
    Run("broadcast", out, in, {{"root", root}});
  }
  // Each pair is a source and a target. A rank that is no target gets zeros.
  void CollectivePermuteOut(Tensor& out, const Tensor& in,
                            const std::vector<std::pair<int, int>>& pairs) const {
    auto pair = [&](size_t i) { return Value::List({pairs[i].first, pairs[i].second}); };
    Run("collective_permute", out, in,
        {{"pairs", Value::Container(Value::Kind::kList, pairs.size(), pair)}});
  }

 private:
  void Run(const char* op, Tensor& out, const Tensor& in,
           std::initializer_list<Value::Entry> attrs) const {
    const bool is_shared = out.is_tensor() && !out.writable() &&
                           !detail::HasFlag(out.raw().owner, DAGLANE_OBJECT_UNOWNED);
    if (is_shared && !out.on_gpu()) out = out.Clone();
    if (is_shared && out.on_gpu())
      out = detail::Checked(call_.gpu->copy(&call_, &out.raw(), 1)).AsTensor();
    detail::Checked(call_.group->run(&call_, op, &Value::Map(attrs).raw(), &in.raw(), &out.raw()));
  }

  const daglane_call& call_;
};

}  // namespace daglane
