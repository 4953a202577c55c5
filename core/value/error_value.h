// Errors as values, which is how they travel through a graph, and their conversion to statuses.
#pragma once

#include <daglane/value.h>

#include <new>
#include <string_view>

#include "absl/status/statusor.h"

namespace daglane {

using detail::PackError;
using detail::UnpackError;

inline bool IsError(const Value& value) { return value.kind() == Value::Kind::kError; }

// Null for an OK status.
Value ToErrorValue(const absl::Status& status);

// OK for a value that is not an error. Keeps only the code and the message.
absl::Status ToStatus(const Value& value);

inline Value ValueOrError(absl::StatusOr<Value> result) {
  return result.ok() ? *std::move(result) : ToErrorValue(result.status());
}

// What `body` returns, or as an error value what Value and Tensor threw at it.
template <class Body>
Value CatchErrors(const Body& body) noexcept {
  try {
    return body();
  } catch (const Error& error) {
    return PackError(error.info());
  } catch (const std::bad_alloc&) {
    return PackError({ErrorCode::kCapacity, "out of memory"});
  }
}

// Where a task runs.
struct TaskSite {
  // "task 't' on actor 'a' (node n)".
  std::string ToString() const;

  std::string_view task;
  std::string_view actor;
  std::string_view node;
};

// `cause` as the failure of a task: "SITE failed: CAUSE".
Value TaskFailure(const TaskSite& site, ErrorInfo cause);
Value TaskFailure(const TaskSite& site, const absl::Status& cause);

}  // namespace daglane
