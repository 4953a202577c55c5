#include "tests/fuzz/stored_tensor.h"

#include <sys/mman.h>

#include <array>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "core/base/file.h"
#include "core/tensor_file/tensor_file.h"

namespace daglane::testing {

void LoadStoredTensor(std::span<const uint8_t> bytes, std::string_view key) {
  const UniqueFd file(memfd_create("input", 0));
  CHECK(WriteAll(file.get(), {reinterpret_cast<const char*>(bytes.data()), bytes.size()}));
  const std::string path = absl::StrCat("/proc/self/fd/", file.get());
  const absl::StatusOr<ValueType> type = InspectTensorFile(path, key);
  const absl::StatusOr<Tensor> tensor = LoadTensorFile(path, key);
  CHECK_EQ(type.ok(), tensor.ok());
  if (!tensor.ok()) return;
  CHECK(type->Admits(*tensor));
  constexpr std::array kCuts = {Cut{1, 1, 2}, Cut{0, 0, 1}};
  const absl::StatusOr<Tensor> part = LoadTensorFile(path, key, kCuts);
  CHECK(!part.ok() || 2 * part->num_bytes() == tensor->num_bytes());
}

}  // namespace daglane::testing
