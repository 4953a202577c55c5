#include "transport/ipc/doorbell.h"

#include <sys/eventfd.h>

#include "core/base/status.h"

namespace daglane {

absl::StatusOr<std::shared_ptr<Doorbell>> Doorbell::Create() {
  ASSIGN_OR_RETURN(UniqueFd page, CreateSharedFile("daglane-doorbell", RoundUpToPages(1)));
  RETURN_IF_ERROR(ReserveShared(page.get(), 0, RoundUpToPages(1)));
  ASSIGN_OR_RETURN(UniqueFd event,
                   OwnFd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot create a doorbell"));
  return Open(std::move(page), std::move(event));
}

absl::StatusOr<std::shared_ptr<Doorbell>> Doorbell::Open(UniqueFd page, UniqueFd event) {
  ASSIGN_OR_RETURN(Mapping mapping,
                   Mapping::Create(page.get(), 0, RoundUpToPages(1), Mapping::Access::kReadWrite));
  return std::shared_ptr<Doorbell>(
      new Doorbell(std::move(page), std::move(event), std::move(mapping)));
}

void Doorbell::Wake() const {
  // Of several ringers, only the first pays for the system call.
  if (state().fetch_and(~kAsleep) != 0) eventfd_write(event_.get(), 1);
}

}  // namespace daglane
