#include "transport/ipc/doorbell.h"

#include <linux/futex.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>

#include <map>

#include "absl/base/no_destructor.h"
#include "absl/base/thread_annotations.h"
#include "absl/random/random.h"
#include "absl/synchronization/mutex.h"
#include "core/base/status.h"

namespace daglane {
namespace {

// A random number at this place in the page tells doorbells apart.
constexpr off_t kIdOffset = 64;

struct OpenDoorbells {
  absl::Mutex mutex;
  std::map<uint64_t, std::weak_ptr<Doorbell>> by_id ABSL_GUARDED_BY(mutex);
};

}  // namespace

absl::StatusOr<std::shared_ptr<Doorbell>> Doorbell::Create() {
  constexpr std::string_view kWhat = "cannot create a doorbell";
  ASSIGN_OR_RETURN(UniqueFd page, CreateSharedFile("daglane-doorbell", RoundUpToPages(1)));
  RETURN_IF_ERROR(ReserveShared(page.get(), 0, RoundUpToPages(1)));
  const auto id = absl::Uniform<uint64_t>(absl::BitGen());
  if (pwrite(page.get(), &id, sizeof id, kIdOffset) != sizeof id) return SystemError(kWhat);
  ASSIGN_OR_RETURN(UniqueFd event, OwnFd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), kWhat));
  ASSIGN_OR_RETURN(std::shared_ptr<Doorbell> doorbell, Map(page, std::move(event)));
  doorbell->page_ = std::move(page);
  return doorbell;
}

absl::StatusOr<std::shared_ptr<Doorbell>> Doorbell::Open(const UniqueFd& page, UniqueFd event) {
  uint64_t id = 0;
  if (pread(page.get(), &id, sizeof id, kIdOffset) != sizeof id)
    return SystemError("cannot open a doorbell");
  static absl::NoDestructor<OpenDoorbells> open;
  const absl::MutexLock lock(open->mutex);
  if (std::shared_ptr<Doorbell> known = open->by_id[id].lock()) return known;
  std::erase_if(open->by_id, [](const auto& entry) { return entry.second.expired(); });
  ASSIGN_OR_RETURN(std::shared_ptr<Doorbell> doorbell, Map(page, std::move(event)));
  open->by_id[id] = doorbell;
  return doorbell;
}

absl::StatusOr<std::shared_ptr<Doorbell>> Doorbell::Map(const UniqueFd& page, UniqueFd event) {
  ASSIGN_OR_RETURN(Mapping mapping,
                   Mapping::Create(page.get(), 0, RoundUpToPages(1), Mapping::Access::kReadWrite));
  return std::shared_ptr<Doorbell>(new Doorbell(std::move(event), std::move(mapping)));
}

void Doorbell::Wake(uint32_t marks) const {
  // The kernel clears the mark and wakes the waiter in one step, so later rings cost nothing.
  if ((marks & kOnFutex) != 0) {
    syscall(SYS_futex, &state(), FUTEX_WAKE_OP, 1, 0, &state(),
            FUTEX_OP(FUTEX_OP_ANDN, kOnFutex, FUTEX_OP_CMP_EQ, 0));
  }
  if (marks >= kOnEventFd) eventfd_write(event_.get(), 1);
}

void Doorbell::SleepOnFutex(uint32_t marks, Deadline until) const {
  const int64_t nanoseconds = std::chrono::nanoseconds(until.time_since_epoch()).count();
  const timespec end{.tv_sec = nanoseconds / 1'000'000'000, .tv_nsec = nanoseconds % 1'000'000'000};
  syscall(SYS_futex, &state(), FUTEX_WAIT_BITSET, marks, until == kNever ? nullptr : &end, nullptr,
          FUTEX_BITSET_MATCH_ANY);
}

}  // namespace daglane
