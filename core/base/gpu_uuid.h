// A GPU's name, as nvidia-smi prints it and CUDA_VISIBLE_DEVICES takes it.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace daglane {

// The name of a whole GPU starts with the first, and that of a MIG instance with the second.
inline constexpr std::string_view kGpuPrefix = "GPU-";
inline constexpr std::string_view kMigPrefix = "MIG-";

// Instances of one card cannot share memory, and most versions of NCCL take them for one GPU.
inline bool IsMigInstance(std::string_view name) { return name.starts_with(kMigPrefix); }

inline std::string FormatGpuUuid(std::string_view prefix, std::span<const char, 16> bytes) {
  std::string text = absl::BytesToHexString({bytes.data(), bytes.size()});
  for (const size_t position : {20, 16, 12, 8}) text.insert(position, "-");
  return absl::StrCat(prefix, text);
}

}  // namespace daglane
