#include "core/base/status.h"

#include <cerrno>
#include <system_error>

namespace daglane {

absl::Status Within(std::string_view context, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(context, ": ", status.message())};
}

absl::Status SystemError(std::string_view what) {
  const int number = errno;
  const std::string message = absl::StrCat(what, ": ", std::generic_category().message(number));
  switch (number) {
    case ENOENT:
      return absl::NotFoundError(message);
    case EAGAIN:
    case EFBIG:
    case EMFILE:
    case ENFILE:
    case ENOMEM:
    case ENOSPC:
      return absl::ResourceExhaustedError(message);
    default:
      return absl::InternalError(message);
  }
}

}  // namespace daglane
