// The first value of an ordinary call on a connection. The call's arguments follow, each as a value
// of its own, and the worker answers with one value.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "transport/ticket.h"

namespace daglane::stream {

// What decides how a worker runs a call.
struct MethodSignature {
  static absl::StatusOr<MethodSignature> Parse(std::string_view bytes);

  // A fence has no method. It tells the worker that the calls up to its ticket's number have
  // failed, so that no execution goes on waiting for them.
  bool is_fence = false;
  std::string method;
  // They name the last arguments.
  std::vector<std::string> keywords;
  uint32_t num_args = 0;
};

struct CallHeader {
  // `parts` is the method, a list of keywords, and then the arguments. The method of a fence is
  // null. `scratch` lends its memory.
  static Value Encode(std::span<const Value> parts, const Ticket& ticket, std::string& scratch);
  // The result views `encoded`.
  static absl::StatusOr<CallHeader> Parse(const Value& encoded);

  // For MethodSignature::Parse. Equal signatures have equal bytes.
  std::string_view signature;
  uint32_t num_args = 0;
  Ticket ticket;
};

}  // namespace daglane::stream
