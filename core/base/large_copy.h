// memcpy for payloads of any size.
#pragma once

#include <cstddef>
#include <cstring>

namespace daglane {

// One core cannot use all of the memory's bandwidth, so from this size on a second thread helps. It
// is started at the first such copy, and sleeps between them.
inline constexpr size_t kSmallestSharedCopy = 8 << 20;

void CopyLarge(void* out, const void* in, size_t bytes);

inline void CopyBytes(void* out, const void* in, size_t bytes) {
  if (bytes >= kSmallestSharedCopy) {
    CopyLarge(out, in, bytes);
  } else if (bytes != 0) {
    std::memcpy(out, in, bytes);
  }
}

}  // namespace daglane
