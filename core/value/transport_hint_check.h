// Holds a value to the promises of its with_tensor_transport hint.
#pragma once

#include <daglane/value.h>

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "daglane/v1/graph.pb.h"

namespace daglane {

class TransportHintCheck {
 public:
  TransportHintCheck() = default;
  explicit TransportHintCheck(const v1::TransportHint& hint)
      : static_shape_(hint.static_shape()), direct_return_(hint.direct_return()) {}

  // Takes the value of each execution in turn. The first one to pass fixes the shapes.
  absl::Status Check(const Value& value) {
    return static_shape_ || direct_return_ ? CheckPromises(value) : absl::OkStatus();
  }

 private:
  absl::Status CheckPromises(const Value& value);

  bool static_shape_ = false;
  bool direct_return_ = false;
  bool fixed_ = false;
  // The dtype, rank and sizes of each tensor in a value.
  std::vector<int64_t> first_;
  std::vector<int64_t> latest_;
};

}  // namespace daglane
