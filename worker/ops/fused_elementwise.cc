#include "worker/ops/fused_elementwise.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_map.h"
#include "core/value/convert.h"
#include "core/value/python_type_tag.h"
#include "worker/ops/kernels.h"
#include "worker/ops/loops.h"

namespace daglane::worker {
namespace {

int64_t CountElements(Dims shape) {
  return static_cast<int64_t>(TensorBytes(DType::kUInt8, shape).value_or(0));
}

void PointAt(Tensor& view, const Tensor& whole, int64_t element) {
  view.mutable_raw()->data = ElementsOf<std::byte>(whole) + (element * SizeOf(whole.dtype()));
}

// Fills `tile` with the elements from `first` on of `from`, as if that were broadcast to `shape`.
void Spread(const Tensor& from, Dims shape, int64_t first, const Tensor& tile) {
  const Loops loops = PlanLoops(from.shape(), shape, shape);
  const Loop& inner = loops[0];
  const size_t width = SizeOf(from.dtype());
  const auto count = static_cast<int64_t>(tile.num_elements());
  for (int64_t done = 0; done < count;) {
    int64_t offset = 0;
    for (int64_t rest = first + done; const Loop& loop : loops) {
      offset += rest % loop.count * loop.a_stride;
      rest /= loop.count;
    }
    const int64_t run = std::min(inner.count - ((first + done) % inner.count), count - done);
    std::byte* out = ElementsOf<std::byte>(tile) + (done * width);
    int64_t filled = inner.a_stride == 0 ? 1 : run;
    std::memcpy(out, ElementsOf<std::byte>(from) + (offset * width), filled * width);
    for (; filled < run; filled *= 2)
      std::memcpy(out + (filled * width), out, std::min(filled, run - filled) * width);
    done += run;
  }
}

// Whether broadcasting `part` to `whole` gives `whole`.
bool Fits(const Shape& part, const Shape& whole) {
  return part.size() <= whole.size() &&
         std::equal(part.rbegin(), part.rend(), whole.rbegin(),
                    [](int64_t size, int64_t full) { return size == full || size == 1; });
}

}  // namespace

FusedElementwise::FusedElementwise(std::vector<Link> links)
    : links_(std::move(links)), states_(links_.size()) {
  absl::flat_hash_map<uint32_t, size_t> makers;
  for (size_t link = 0; link < links_.size(); ++link) {
    for (const uint32_t arg : links_[link].args) {
      Input& input = states_[link].inputs.emplace_back();
      if (const auto maker = makers.find(arg); maker != makers.end()) input.link = maker->second;
    }
    states_[link].in.resize(links_[link].args.size());
    makers[links_[link].result] = link;
  }
  AssignTiles();
}

// Going backwards, a tile is taken from a result's last use up to the link that makes it.
void FusedElementwise::AssignTiles() {
  std::vector<size_t> free;
  std::vector<bool> has_tile(links_.size());
  for (size_t link = links_.size(); link-- > 0;) {
    for (const Input& input : states_[link].inputs) {
      if (!input.link || links_[*input.link].is_kept || has_tile[*input.link]) continue;
      if (free.empty()) {
        free.push_back(tiles_.size());
        tiles_.push_back(Tensor::Empty(DType::kComplex128, {kTileElements}));
      }
      has_tile[*input.link] = true;
      states_[*input.link].tile = free.back();
      free.pop_back();
    }
    if (has_tile[link]) free.push_back(states_[link].tile);
  }
}

bool FusedElementwise::Run(std::span<Value> registers, Borrow borrow) try {
  if (!FindTypes(registers)) return false;
  const absl::Cleanup clear = [&] { Clear(); };
  if (!Bind(registers, borrow)) return false;
  const int64_t total = CountElements(shape_);
  for (int64_t first = 0; first < total; first += kTileElements) {
    if (first == 0 || total - first < kTileElements)
      ShapeViews(std::min(kTileElements, total - first));
    RunTile(first);
  }
  for (size_t link = 0; link < links_.size(); ++link) {
    State& state = states_[link];
    if (links_[link].is_kept)
      registers[links_[link].result] = WithPythonType(
          std::move(state.kept), state.for_torch ? PythonType::kTorch : PythonType::kPlain);
  }
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

bool FusedElementwise::FindTypes(std::span<const Value> registers) {
  auto is_large = [&](const Link& link) {
    return std::ranges::any_of(link.args, [&](uint32_t arg) {
      return registers[arg].is_tensor() && registers[arg].raw().word > kTileElements;
    });
  };
  if (std::ranges::none_of(links_, is_large)) return false;
  std::array<ValueType, 2> types;
  for (size_t link = 0; link < links_.size(); ++link) {
    State& state = states_[link];
    state.for_torch = false;
    for (size_t i = 0; i < state.inputs.size(); ++i) {
      const std::optional<size_t> maker = state.inputs[i].link;
      const Value& given = registers[links_[link].args[i]];
      types[i] = maker ? states_[*maker].type : ValueType::Of(given);
      state.for_torch |= maker ? states_[*maker].for_torch : IsTorch(PythonTypeOf(given));
      if (!types[i].dtype) return false;
    }
    absl::StatusOr<ValueType> type =
        ResultType(links_[link].op, std::span(types).first(state.inputs.size()), std::nullopt);
    if (!type.ok() || type->plain) return false;
    state.type = *std::move(type);
  }
  // The last link's result is always kept.
  shape_ = states_.back().type.shape.value_or(Shape());
  for (size_t link = 0; link < links_.size(); ++link) {
    const Shape shape = states_[link].type.shape.value_or(Shape());
    if (links_[link].is_kept ? shape != shape_ : !Fits(shape, shape_)) return false;
  }
  return CountElements(shape_) > kTileElements;
}

bool FusedElementwise::Bind(std::span<const Value> registers, Borrow borrow) {
  for (size_t link = 0; link < links_.size(); ++link) {
    State& state = states_[link];
    const DType dtype = state.type.dtype.value_or(DType{});
    for (size_t i = 0; i < state.inputs.size(); ++i) {
      Input& input = state.inputs[i];
      if (input.link) continue;
      const Value& given = registers[links_[link].args[i]];
      absl::StatusOr<Tensor> tensor =
          given.is_tensor() ? given.AsTensor() : TensorFromNumbers(given, dtype);
      if (!tensor.ok()) return false;
      input.whole = *std::move(tensor);
      const auto elements = static_cast<int64_t>(input.whole.num_elements());
      // The loops broadcast a lone element themselves, provided that the other operand is a tile.
      const bool as_it_is = elements == 1 && state.inputs.size() == 2 &&
                            CountElements(state.type.shape.value_or(Shape())) != 1;
      if (as_it_is) {
        state.in[i] = Tensor::View(input.whole.raw().data, input.whole.dtype(), {});
      } else if (elements != CountElements(shape_)) {
        input.spread = Tensor::Empty(input.whole.dtype(), {kTileElements});
      } else {
        streams_.push_back(&input.whole);
      }
    }
    if (!links_[link].is_kept) continue;
    Value lent = borrow(link, dtype, shape_);
    if (!lent.is_tensor()) return false;
    state.kept = std::move(lent).AsTensor();
    streams_.push_back(&state.kept);
  }
  return true;
}

void FusedElementwise::ShapeViews(int64_t count) {
  for (State& state : states_) {
    const Tensor& home = state.kept.is_null() ? tiles_[state.tile] : state.kept;
    state.out = Tensor::View(home.raw().data, state.type.dtype.value_or(DType{}), {count});
    for (size_t i = 0; i < state.inputs.size(); ++i) {
      const Input& input = state.inputs[i];
      if (input.link) {
        state.in[i] = states_[*input.link].out;
      } else if (state.in[i].is_null() || state.in[i].rank() != 0) {
        state.in[i] = Tensor::View(input.spread.raw().data, input.whole.dtype(), {count});
      }
    }
  }
}

void FusedElementwise::RunTile(int64_t first) {
  for (size_t link = 0; State& state : states_) {
    for (size_t i = 0; const Input& input : state.inputs) {
      Tensor& view = state.in[i++];
      if (input.link) {
        PointAt(view, states_[*input.link].out, 0);
      } else if (!input.spread.is_null()) {
        Spread(input.whole, shape_, first, view);
      } else if (view.rank() != 0) {
        PointAt(view, input.whole, first);
      }
    }
    if (!state.kept.is_null()) PointAt(state.out, state.kept, first);
    Prefetch(first + kTileElements, link);
    // Only `linear` can fail here.
    RunOnCpu(links_[link++].op, state.in, std::nullopt, state.out.dtype(), state.out).IgnoreError();
  }
}

// Each link fetches a share of the next tile, so that memory is busy while the others compute.
void FusedElementwise::Prefetch(int64_t first, size_t share) const {
  constexpr size_t kLine = 64;
  for (const Tensor* stream : streams_) {
    const size_t width = SizeOf(stream->dtype());
    auto start_of = [&](size_t part) {
      return std::min((first + (kTileElements * part / links_.size())) * width,
                      stream->num_bytes());
    };
    for (size_t at = start_of(share), end = start_of(share + 1); at < end; at += kLine)
      __builtin_prefetch(ElementsOf<std::byte>(*stream) + at, 0, 2);
  }
}

void FusedElementwise::Clear() {
  streams_.clear();
  for (State& state : states_) {
    for (Input& input : state.inputs) input = {input.link};
    std::ranges::fill(state.in, Tensor());
    state.kept = state.out = Tensor();
  }
}

}  // namespace daglane::worker
