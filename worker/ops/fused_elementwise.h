// Element-wise ops that make one pass over memory together. They take turns on one tile after
// another, with the loops that they use alone, so their results are the same bit for bit.
#pragma once

#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/ops/shape_inference.h"

namespace daglane::worker {

// Small enough that a few stay in the nearest cache. A result no larger gains nothing from a chain.
inline constexpr int64_t kTileElements = 2048;

class FusedElementwise {
 public:
  struct Link {
    Op op;
    // Registers.
    std::vector<uint32_t> args;
    uint32_t result;
    // Something outside the chain reads the result.
    bool is_kept;
  };

  // Gives a tensor for the result of one link, or an error.
  using Borrow = absl::FunctionRef<Value(size_t link, DType dtype, Dims shape)>;

  explicit FusedElementwise(std::vector<Link> links);

  size_t size() const { return links_.size(); }

  // Sets the registers of the results that are kept. Or does nothing and returns false, for the ops
  // to run one by one: if any would fail, if the results are small, or if kept ones differ in
  // shape.
  bool Run(std::span<Value> registers, Borrow borrow);

 private:
  // An argument of one link.
  struct Input {
    // The link that makes it, unless it comes from outside.
    std::optional<size_t> link;
    // For one from outside: all of it, and the tile into which it is broadcast if it has to be.
    Tensor whole;
    Tensor spread;
  };

  struct State {
    std::vector<Input> inputs;
    // Which of `tiles_` holds its result, unless that is kept.
    size_t tile = 0;
    ValueType type;
    bool for_torch = false;
    Tensor kept;
    // The current tile of each argument, and of the result.
    std::vector<Tensor> in;
    Tensor out;
  };

  void AssignTiles();
  bool FindTypes(std::span<const Value> registers);
  bool Bind(std::span<const Value> registers, Borrow borrow);
  void ShapeViews(int64_t count);
  void RunTile(int64_t first);
  void Prefetch(int64_t first, size_t share) const;
  void Clear();

  std::vector<Link> links_;
  std::vector<State> states_;
  std::vector<Tensor> tiles_;
  // The arguments and results that are walked from end to end.
  std::vector<const Tensor*> streams_;
  // That of the kept results.
  Shape shape_;
};

}  // namespace daglane::worker
