#include "transport/ipc/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

#include <cerrno>

#include "core/base/status.h"
#include "core/base/text.h"

namespace daglane {

size_t RoundUpToPages(size_t bytes) {
  static const auto kPage = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  return (bytes + kPage - 1) / kPage * kPage;
}

absl::StatusOr<UniqueFd> CreateSharedFile(const char* name, uint64_t size) {
  // Past this limit, ftruncate would kill the process.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur) {
    return absl::ResourceExhaustedError(
        "shared memory uses large sparse files, which the hard limit on file size forbids; start "
        "the daemon under `ulimit -f unlimited`");
  }
  constexpr std::string_view kWhat = "cannot create shared memory";
  ASSIGN_OR_RETURN(UniqueFd fd, OwnFd(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING), kWhat));
  if (ftruncate(fd.get(), static_cast<off_t>(size)) != 0 ||
      fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return SystemError(kWhat);
  }
  return fd;
}

absl::Status ReserveShared(int fd, uint64_t offset, uint64_t bytes) {
  auto what = [&] {
    return absl::StrCat("cannot reserve ", FormatBytes(bytes), " of shared memory");
  };
  // The kernel would try, and end by killing some process.
  if (struct sysinfo machine{};
      sysinfo(&machine) == 0 && bytes / machine.mem_unit > machine.totalram) {
    return absl::ResourceExhaustedError(what() + ": that is more than this machine has");
  }
  while (fallocate(fd, 0, static_cast<off_t>(offset), static_cast<off_t>(bytes)) != 0) {
    if (errno != EINTR) return SystemError(what());
  }
  return absl::OkStatus();
}

void DiscardShared(int fd, uint64_t offset, uint64_t bytes) {
  // If this fails, the pages are freed with the file instead.
  std::ignore = fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                          static_cast<off_t>(offset), static_cast<off_t>(bytes));
}

absl::StatusOr<Mapping> Mapping::Create(int fd, uint64_t offset, size_t bytes, Access access,
                                        Pages pages) {
  Mapping mapping;
  if (bytes == 0) return mapping;
  void* data = mmap(
      nullptr, bytes, access == Access::kReadOnly ? PROT_READ : PROT_READ | PROT_WRITE,
      MAP_SHARED | (pages == Pages::kAtOnce ? MAP_POPULATE : 0), fd, static_cast<off_t>(offset));
  if (data == MAP_FAILED) return SystemError("cannot map shared memory");
  mapping.data_ = static_cast<std::byte*>(data);
  mapping.size_ = bytes;
  return mapping;
}

Mapping::~Mapping() {
  if (data_ != nullptr) munmap(data_, size_);
}

}  // namespace daglane
