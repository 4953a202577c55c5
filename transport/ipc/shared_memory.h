// Anonymous files that processes share by passing descriptors. Such a file vanishes with its last
// holder, however that one ends, and does not count against a container's small /dev/shm.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "core/base/file.h"

namespace daglane {

size_t RoundUpToPages(size_t bytes);

// A file of zeros that costs no memory until it is reserved. Its size is sealed, so no holder can
// make another's mapping fault by shrinking it. `name` shows in /proc.
absl::StatusOr<UniqueFd> CreateSharedFile(const char* name, uint64_t size);

// Allocates a range's pages now, so that a shortage is an error here and never a SIGBUS later.
absl::Status ReserveShared(int fd, uint64_t offset, uint64_t bytes);

// Frees a range's pages.
void DiscardShared(int fd, uint64_t offset, uint64_t bytes);

// A range of a shared file in this process's address space.
class Mapping {
 public:
  enum class Access { kReadOnly, kReadWrite };

  // When its page tables are filled in.
  enum class Pages { kAtOnce, kOnUse };

  static absl::StatusOr<Mapping> Create(int fd, uint64_t offset, size_t bytes, Access access,
                                        Pages pages = Pages::kAtOnce);

  Mapping() = default;
  Mapping(Mapping&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), size_(std::exchange(other.size_, 0)) {}
  Mapping& operator=(Mapping other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Mapping();

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }

  template <class T>
  std::span<T> ArrayAt(size_t offset, size_t count) const {
    return {reinterpret_cast<T*>(data_ + offset), count};
  }

 private:
  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace daglane
