// The header of the safetensors format.
#pragma once

#include <string_view>

#include "core/base/file.h"
#include "core/tensor_file/stored_tensor.h"

namespace daglane {

// Finds the tensor called `key`, which may be empty if the file has only one.
absl::StatusOr<StoredTensor> ReadSafetensorsHeader(const InputFile& file, std::string_view key);

}  // namespace daglane
