// What a file's header says of one tensor in it.
#pragma once

#include <cstdint>

#include "core/value/value_type.h"

namespace daglane {

struct StoredTensor {
  DType dtype{};
  Shape shape;
  // Where the elements start.
  uint64_t offset = 0;
  bool big_endian = false;
  bool column_major = false;
};

}  // namespace daglane
