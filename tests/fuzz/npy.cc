#include "core/tensor_file/npy.h"
#include "tests/fuzz/stored_tensor.h"
#include "tests/fuzz/target.h"

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  // Without its first bytes, it would be taken for the other format.
  if (std::string_view(reinterpret_cast<const char*>(data), size).starts_with(daglane::kNpyMagic))
    daglane::testing::LoadStoredTensor({data, size}, "");
  return 0;
}
