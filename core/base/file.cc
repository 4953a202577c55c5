#include "core/base/file.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "core/base/status.h"
#include "core/base/text.h"

namespace daglane {

bool AwaitReadable(int fd, std::chrono::milliseconds timeout) {
  using std::chrono::steady_clock;
  const steady_clock::time_point deadline = steady_clock::now() + timeout;
  while (true) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - steady_clock::now());
    pollfd watched{.fd = fd, .events = POLLIN};
    const int ready = poll(&watched, 1, static_cast<int>(std::max<int64_t>(left.count(), 0)));
    if (ready >= 0 || errno != EINTR) return ready > 0;
  }
}

bool WriteAll(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(fd, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(written);
  }
  return true;
}

absl::StatusOr<UniqueFd> OwnFd(int result, std::string_view what) {
  if (result < 0) return SystemError(what);
  return UniqueFd(result);
}

absl::StatusOr<UniqueFd> DuplicateFd(int fd) {
  return OwnFd(fcntl(fd, F_DUPFD_CLOEXEC, 0), "cannot copy a descriptor");
}

absl::StatusOr<InputFile> InputFile::Open(const std::string& path) {
  // Without O_NONBLOCK, opening a FIFO would wait for a writer.
  ASSIGN_OR_RETURN(UniqueFd fd,
                   OwnFd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), "cannot open it"));
  struct stat facts{};
  if (fstat(fd.get(), &facts) != 0) return SystemError("cannot examine it");
  if (!S_ISREG(facts.st_mode)) return BadArgument("it is not a regular file");
  return InputFile(std::move(fd), facts.st_size);
}

absl::Status InputFile::CheckRange(uint64_t offset, uint64_t bytes) const {
  if (offset <= size_ && bytes <= size_ - offset) return absl::OkStatus();
  return BadArgument("it is cut short: ", bytes, " bytes should follow byte ", offset,
                     ", but the file has only ", size_);
}

absl::Status InputFile::ReadAt(uint64_t offset, void* out, size_t bytes) const {
  RETURN_IF_ERROR(CheckRange(offset, bytes));
  for (size_t done = 0; done < bytes;) {
    const ssize_t got = pread(fd_.get(), static_cast<char*>(out) + done, bytes - done,
                              static_cast<off_t>(offset + done));
    if (got == 0) return BadArgument("it shrank while it was being read");
    if (got < 0 && errno != EINTR) return SystemError("cannot read it");
    if (got > 0) done += got;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> InputFile::ReadAt(uint64_t offset, uint64_t bytes) const {
  RETURN_IF_ERROR(CheckRange(offset, bytes));
  std::string text(bytes, '\0');
  RETURN_IF_ERROR(ReadAt(offset, text.data(), bytes));
  return text;
}

absl::StatusOr<std::string> ReadFile(const std::string& path, uint64_t limit) {
  ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path));
  if (file.size() > limit)
    return BadArgument("it has ", FormatBytes(file.size()), ", and the limit is ",
                       FormatBytes(limit));
  return file.ReadAt(0, file.size());
}

absl::Status WriteFile(const std::string& path, std::string_view head, std::string_view body) {
  const std::string what = "cannot write " + path;
  const std::string draft = absl::StrCat(path, ".", getpid(), ".tmp");
  ASSIGN_OR_RETURN(const UniqueFd fd,
                   OwnFd(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666), what));
  if (WriteAll(fd.get(), head) && WriteAll(fd.get(), body) &&
      std::rename(draft.c_str(), path.c_str()) == 0) {
    return absl::OkStatus();
  }
  const absl::Status failure = SystemError(what);
  unlink(draft.c_str());
  return failure;
}

}  // namespace daglane
