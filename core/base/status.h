// Helpers for absl::Status, which reports failure everywhere inside Daglane.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

#define RETURN_IF_ERROR(expression)                                                              \
  do {                                                                                           \
    if (absl::Status daglane_status = (expression); !daglane_status.ok()) return daglane_status; \
  } while (false)

// ASSIGN_OR_RETURN(int x, Parse(text)) declares or assigns x, or returns Parse's error.
#define ASSIGN_OR_RETURN(target, ...) \
  DAGLANE_ASSIGN_OR_RETURN(DAGLANE_JOIN(daglane_result_, __LINE__), target, __VA_ARGS__)
#define DAGLANE_ASSIGN_OR_RETURN(result, target, ...)    \
  auto result = (__VA_ARGS__);                           \
  if (!(result).ok()) return std::move(result).status(); \
  target = *std::move(result)
#define DAGLANE_JOIN(a, b) DAGLANE_JOIN_EXPANDED(a, b)
#define DAGLANE_JOIN_EXPANDED(a, b) a##b

namespace daglane {

// A bad input or a bad call.
template <class... Parts>
absl::Status BadArgument(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// A graph that cannot run. The message starts with the path of the field at fault, such as
// "tasks[2].args[0]", which the loader of a graph file turns into a line and column.
template <class... Parts>
absl::Status BadGraph(std::string_view path, const Parts&... parts) {
  return absl::FailedPreconditionError(absl::StrCat(path, path.empty() ? "" : ": ", parts...));
}

// "tasks[2]".
inline std::string ItemPath(std::string_view list, size_t index) {
  return absl::StrCat(list, "[", index, "]");
}

// "tasks[2].args". An empty `path` stands for the top of a message.
inline std::string FieldPath(std::string_view path, std::string_view field) {
  return absl::StrCat(path, path.empty() ? "" : ".", field);
}

// `status` with "CONTEXT: " before its message.
absl::Status Within(std::string_view context, const absl::Status& status);

// The failure of the system call that just set errno, while doing `what`.
absl::Status SystemError(std::string_view what);

}  // namespace daglane
