#include "core/value/error_value.h"

#include "absl/strings/str_cat.h"
#include "core/base/text.h"

namespace daglane {
namespace {

ErrorCode ToErrorCode(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kPermissionDenied:
    case absl::StatusCode::kUnauthenticated:
    case absl::StatusCode::kUnimplemented:
      return ErrorCode::kUnavailable;
    case absl::StatusCode::kOutOfRange:
      return ErrorCode::kInternal;
    default:
      return static_cast<ErrorCode>(code);
  }
}

}  // namespace

Value ToErrorValue(const absl::Status& status) {
  if (status.ok()) return {};
  return PackError({.code = ToErrorCode(status.code()), .message = std::string(status.message())});
}

absl::Status ToStatus(const Value& value) {
  if (!IsError(value)) return absl::OkStatus();
  const ErrorInfo info = UnpackError(value);
  return {static_cast<absl::StatusCode>(info.code), info.message};
}

std::string TaskSite::ToString() const {
  return absl::StrCat("task ", Quote(task), " on actor ", Quote(actor), " (node ", Printable(node),
                      ")");
}

Value TaskFailure(const TaskSite& site, ErrorInfo cause) {
  cause.message = absl::StrCat(site.ToString(), " failed: ", cause.type,
                               cause.type.empty() ? "" : ": ", cause.message);
  cause.task = site.task;
  cause.actor = site.actor;
  cause.node = site.node;
  return PackError(cause);
}

Value TaskFailure(const TaskSite& site, const absl::Status& cause) {
  const ErrorCode code =
      absl::IsResourceExhausted(cause) ? ErrorCode::kCapacity : ErrorCode::kTaskFailed;
  return TaskFailure(site, {.code = code, .message = std::string(cause.message())});
}

}  // namespace daglane
