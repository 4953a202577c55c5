// Descriptors, and reading regular files.
#pragma once

#include <unistd.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/statusor.h"

namespace daglane {

// Owns a file descriptor, or holds -1.
class UniqueFd {
 public:
  UniqueFd() = default;
  explicit UniqueFd(int fd) : fd_(fd) {}
  UniqueFd(UniqueFd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  UniqueFd& operator=(UniqueFd other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~UniqueFd() {
    if (fd_ >= 0) close(fd_);
  }

  int get() const { return fd_; }
  bool valid() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

// Takes the result of a system call that returns a descriptor, made while doing `what`.
absl::StatusOr<UniqueFd> OwnFd(int result, std::string_view what);

absl::StatusOr<UniqueFd> DuplicateFd(int fd);

// Waits until `fd` is readable, and says whether it is.
bool AwaitReadable(int fd, std::chrono::milliseconds timeout);

// A regular file, open for reading. Its errors do not name it; callers add that.
class InputFile {
 public:
  static absl::StatusOr<InputFile> Open(const std::string& path);

  uint64_t size() const { return size_; }

  // Fails if the file ends first.
  absl::Status ReadAt(uint64_t offset, void* out, size_t bytes) const;
  absl::StatusOr<std::string> ReadAt(uint64_t offset, uint64_t bytes) const;

 private:
  InputFile(UniqueFd fd, uint64_t size) : fd_(std::move(fd)), size_(size) {}

  absl::Status CheckRange(uint64_t offset, uint64_t bytes) const;

  UniqueFd fd_;
  uint64_t size_;
};

// All of a regular file that has at most `limit` bytes. Its errors do not name the file either.
absl::StatusOr<std::string> ReadFile(const std::string& path, uint64_t limit);

// If it returns false, errno says why.
bool WriteAll(int fd, std::string_view bytes);

// Creates or replaces a file that holds `head` and then `body`. It appears whole or not at all.
absl::Status WriteFile(const std::string& path, std::string_view head, std::string_view body = {});

}  // namespace daglane
