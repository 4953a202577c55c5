// Values, types and errors as the messages of the public API.
#pragma once

#include <daglane/tensor.h>

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "core/value/value_type.h"
#include "daglane/v1/graph.pb.h"
#include "daglane/v1/value.pb.h"

namespace daglane {

// The large payloads that a message leaves out, to be sent after it in chunks.
struct Attachment {
  struct Part {
    uint64_t offset;
    // A string, bytes or contiguous tensor.
    Value payload;
  };

  std::vector<Part> parts;
  uint64_t size = 0;
};

struct ToProtoOptions {
  // Receives the large payloads. Without one, everything goes in the message.
  Attachment* attachment = nullptr;
  // Writes tensors as `numbers` wherever that is exact.
  bool as_numbers = false;
};

// Fails for a string that is not UTF-8. `value` must not be an error.
absl::Status ToProto(const Value& value, v1::Value* out, const ToProtoOptions& options = {});

// `attachment` is the bytes that followed the message, if any did. The result may view them.
absl::StatusOr<Value> FromProto(const v1::Value& proto, const Value& attachment = {});

// An error value, and back.
void ErrorToProto(const Value& error, v1::Error* out);
Value ErrorFromProto(const v1::Error& proto);

// The value of a constant that has no file.
absl::StatusOr<Value> LiteralValue(const v1::ConstantDef& constant);

// The type in any message that has a `dtype` and a `shape`.
template <class Message>
ValueType TypeFromProto(const Message& message) {
  ValueType type;
  if (message.dtype() != v1::DTYPE_UNSPECIFIED) type.dtype = static_cast<DType>(message.dtype());
  if (message.has_shape()) {
    type.shape.emplace(message.shape().dims().begin(), message.shape().dims().end());
  }
  return type;
}

}  // namespace daglane
