#include "worker/ops/packed_weight.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "worker/ops/kernels.h"

#if defined(__x86_64__)
#define DAGLANE_AVX512 [[gnu::target("avx512f")]]
#else
#define DAGLANE_AVX512
#endif

namespace daglane::worker {
namespace {

using Floats [[gnu::vector_size(64)]] = float;
constexpr int64_t kFloatsPerVector = sizeof(Floats) / sizeof(float);
constexpr int64_t kVectorsPerRow = kPanelRows / kFloatsPerVector;
// The sums of this many rows take 24 of the 32 registers.
constexpr int kTileRows = 6;
// So much of a panel stays in the second cache beside the next.
constexpr int64_t kBlockDepth = 512;

// Some rows of the result, for one block of one panel.
struct Tile {
  const float* x;
  int64_t x_stride;
  const float* block;
  int64_t depth;
  // What the sums start from.
  const float* start;
  int64_t start_stride;
  float* out;
  int64_t out_stride;
  // As it goes, it fetches one cache line from here on for each step.
  const float* upcoming;
};

// NOLINTBEGIN(*-avoid-c-arrays): the compiler keeps these in registers.
template <int kRows>
DAGLANE_AVX512 [[gnu::optimize("fp-contract=fast")]] void MultiplyTile(const Tile& tile) {
  Floats sums[kRows][kVectorsPerRow];
#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
    for (int i = 0; i < kVectorsPerRow; ++i)
      std::memcpy(&sums[row][i], tile.start + (row * tile.start_stride) + (i * kFloatsPerVector),
                  sizeof(Floats));
  }
  for (int64_t step = 0; step < tile.depth; ++step) {
    __builtin_prefetch(tile.upcoming + (step * kFloatsPerVector), 0, 2);
    Floats weights[kVectorsPerRow];
#pragma GCC unroll 4
    for (int i = 0; i < kVectorsPerRow; ++i)
      std::memcpy(&weights[i], tile.block + (step * kPanelRows) + (i * kFloatsPerVector),
                  sizeof(Floats));
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      const float factor = tile.x[(row * tile.x_stride) + step];
#pragma GCC unroll 4
      for (int i = 0; i < kVectorsPerRow; ++i) sums[row][i] += weights[i] * factor;
    }
  }
#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
    for (int i = 0; i < kVectorsPerRow; ++i)
      std::memcpy(tile.out + (row * tile.out_stride) + (i * kFloatsPerVector), &sums[row][i],
                  sizeof(Floats));
  }
}
// NOLINTEND(*-avoid-c-arrays)

// `tile` is the first of them. The first few fetch the next block between them, which follows this
// one in memory.
void MultiplyBlock(Tile tile, int64_t rows) {
  static constexpr std::array kByRows = {MultiplyTile<1>, MultiplyTile<2>, MultiplyTile<3>,
                                         MultiplyTile<4>, MultiplyTile<5>, MultiplyTile<6>};
  const float* const next_block = tile.block + (tile.depth * kPanelRows);
  for (int64_t index = 0; rows > 0; ++index, rows -= kTileRows) {
    tile.upcoming =
        next_block + (std::min(index, kVectorsPerRow - 1) * tile.depth * kFloatsPerVector);
    kByRows[std::min<int64_t>(rows, kTileRows) - 1](tile);
    tile.x += kTileRows * tile.x_stride;
    tile.start += kTileRows * tile.start_stride;
    tile.out += kTileRows * tile.out_stride;
  }
}

}  // namespace

bool CanMultiplyByPanels() {
#if defined(__x86_64__)
  return __builtin_cpu_supports("avx512f");
#else
  return false;
#endif
}

Tensor PackWeight(const Tensor& weight) {
  const int64_t inner = weight.shape()[1];
  Tensor packed = weight.Clone();
  for (int64_t first = 0; first + kPanelRows <= weight.shape()[0]; first += kPanelRows) {
    const float* from = ElementsOf<float>(weight) + (first * inner);
    float* to = ElementsOf<float>(packed) + (first * inner);
    for (int64_t step = 0; step < inner; ++step) {
      for (int64_t row = 0; row < kPanelRows; ++row)
        to[(step * kPanelRows) + row] = from[(row * inner) + step];
    }
  }
  return packed;
}

void MultiplyByPanels(const Tensor& x, const Tensor& packed, const Tensor* bias,
                      const Tensor& out) {
  static constexpr std::array<float, kPanelRows> kZeros{};
  const int64_t columns = packed.shape()[0];
  const int64_t inner = packed.shape()[1];
  for (int64_t column = 0; column + kPanelRows <= columns; column += kPanelRows) {
    float* const y = ElementsOf<float>(out) + column;
    const float* const first = bias != nullptr ? ElementsOf<float>(*bias) + column : kZeros.data();
    for (int64_t done = 0; done < inner; done += kBlockDepth) {
      MultiplyBlock({.x = ElementsOf<float>(x) + done,
                     .x_stride = inner,
                     .block = ElementsOf<float>(packed) + (column * inner) + (done * kPanelRows),
                     .depth = std::min(kBlockDepth, inner - done),
                     .start = done == 0 ? first : y,
                     .start_stride = done == 0 ? 0 : columns,
                     .out = y,
                     .out_stride = columns},
                    static_cast<int64_t>(out.num_elements()) / columns);
    }
  }
}

}  // namespace daglane::worker
