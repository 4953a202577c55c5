// The one exception that Daglane's headers throw.
#pragma once

#include <stdexcept>
#include <string>
#include <utility>

namespace daglane {

// The numbers are those of the nearest gRPC status codes.
enum class ErrorCode {
  kGraphClosed = 1,      // The graph was torn down first.
  kTaskFailed = 2,       // A method threw, an op refused its arguments, or a hint was broken.
  kInvalidArgument = 3,  // A bad input or a bad call.
  kTimeout = 4,
  kNotFound = 5,
  kAlreadyExists = 6,
  kCapacity = 8,      // Memory, descriptors or a stated limit ran out.
  kInvalidGraph = 9,  // It does not compile, or names code or files that cannot be loaded.
  kActorDied = 10,
  kCancelled = 11,       // A task was skipped, because its execution was cancelled,
  kDeadlinePassed = 12,  // or had passed its deadline.
  kInternal = 13,
  kUnavailable = 14,    // The daemon cannot be reached.
  kChannelFailed = 15,  // Living actors have lost their connection, which ends the graph.
};

struct ErrorInfo {
  ErrorCode code = ErrorCode::kInternal;
  // What happened, where and why; complete without the fields below.
  std::string message{};
  // The class of the exception that was thrown, if one was.
  std::string type{};
  // Where the error began, which may be upstream of the output that reports it.
  std::string task{};
  std::string actor{};
  std::string node{};
  std::string traceback{};
  // A Python exception, for Python clients.
  std::string pickled{};
};

class Error : public std::runtime_error {
 public:
  explicit Error(ErrorInfo info) : std::runtime_error(info.message), info_(std::move(info)) {}
  Error(ErrorCode code, std::string message) : Error(ErrorInfo{code, std::move(message)}) {}

  ErrorCode code() const { return info_.code; }
  const ErrorInfo& info() const { return info_; }

 private:
  ErrorInfo info_;
};

}  // namespace daglane
