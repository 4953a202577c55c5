// What the camera's two branches compute. The program checks their results with these same
// functions.
#pragma once

#include <daglane/tensor.h>

#include <cstdint>
#include <cstdlib>
#include <limits>
#include <numeric>

namespace camera {

inline constexpr int kHeight = 480;
inline constexpr int kWidth = 640;
// The marker is a chequered square of this size.
inline constexpr int kMarker = 64;

inline uint8_t MarkerAt(int row, int column) {
  return ((row / 8) + (column / 8)) % 2 == 0 ? 230 : 20;
}

inline double Brightness(const daglane::Tensor& frame) {
  const std::span<const uint8_t> pixels = frame.data<uint8_t>();
  return std::accumulate(pixels.begin(), pixels.end(), 0.0) / static_cast<double>(pixels.size());
}

// Tries the marker at every position, and returns the index of the pixel where its corner fits
// best.
inline int64_t FindMarker(const daglane::Tensor& frame) {
  const std::span<const uint8_t> pixels = frame.data<uint8_t>();
  std::array<uint8_t, size_t{kMarker} * kMarker> marker{};
  for (int i = 0; i < kMarker * kMarker; ++i) marker[i] = MarkerAt(i / kMarker, i % kMarker);
  int best = 0;
  int least = std::numeric_limits<int>::max();
  for (int corner = 0; corner < (kHeight - kMarker) * kWidth; ++corner) {
    int difference = 0;
    for (int row = 0; row < kMarker; ++row) {
      for (int column = 0; column < kMarker; ++column)
        difference +=
            std::abs(pixels[corner + (row * kWidth) + column] - marker[(row * kMarker) + column]);
    }
    if (difference < least) std::tie(least, best) = std::pair(difference, corner);
  }
  return best;
}

}  // namespace camera
