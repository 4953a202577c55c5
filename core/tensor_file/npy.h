// The header of NumPy's .npy format, versions 1 to 3.
#pragma once

#include <string>
#include <string_view>

#include "core/base/file.h"
#include "core/tensor_file/stored_tensor.h"

namespace daglane {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

absl::StatusOr<StoredTensor> ReadNpyHeader(const InputFile& file);

// What precedes row-major, little-endian elements. Fails for a dtype that NumPy lacks.
absl::StatusOr<std::string> MakeNpyHeader(DType dtype, Dims shape);

}  // namespace daglane
