// Tensors in .npy and safetensors files. Errors start with the file's path.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/value/shard_slice.h"

namespace daglane {

// Reads only the header, and checks that the file is long enough. `key` names a tensor in a
// safetensors file.
absl::StatusOr<ValueType> InspectTensorFile(const std::string& path, std::string_view key = {});

// Reads only what `cuts` leave of it.
absl::StatusOr<Tensor> LoadTensorFile(const std::string& path, std::string_view key = {},
                                      std::span<const Cut> cuts = {});

// Writes a contiguous tensor. The floats that NumPy lacks are widened to float32, which is exact.
absl::Status SaveNpy(const std::string& path, Tensor tensor);

}  // namespace daglane
