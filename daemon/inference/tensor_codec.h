// The protocol's tensors as values, and back. docs/inference.md has the rules.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "daglane/v1/value.pb.h"
#include "inference/inference.pb.h"

namespace daglane::daemon {

using InputTensor = inference::ModelInferRequest::InferInputTensor;
using OutputTensor = inference::ModelInferResponse::InferOutputTensor;

// Empty if the protocol lacks it.
std::string_view DatatypeOf(v1::Dtype dtype);

// It takes the elements from `raw`, or if that is null, from the tensor's contents. With `as_text`,
// the elements of BYTES become strings.
absl::StatusOr<v1::Value> DecodeInput(InputTensor& tensor, std::string* raw, bool as_text);

// Sets the tensor's datatype and shape, and returns its raw contents.
absl::StatusOr<std::string> EncodeOutput(v1::Value value, OutputTensor& tensor);

// Whether typed contents can hold it, which is so for all but the 16-bit floats.
bool CanBeTyped(const OutputTensor& tensor);
// Requires CanBeTyped.
void SetTypedContents(std::string_view raw, OutputTensor& tensor);

}  // namespace daglane::daemon
