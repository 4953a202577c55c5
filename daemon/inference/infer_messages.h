// The protocol's requests as ExecuteRequests, and ExecuteResponses as its responses.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "daglane/v1/service.pb.h"
#include "inference/inference.pb.h"

namespace daglane::daemon {

// What a request says of its responses.
struct ResponseForm {
  static ResponseForm Of(const inference::ModelInferRequest& request);

  // One that has no outputs.
  inference::ModelInferResponse Empty() const;

  std::string model;
  std::string id;
  // Empty for all.
  std::vector<std::string> outputs;
  bool is_typed = false;
  // The end of a stream gets a response of its own.
  bool marks_end = false;
};

// 0 if the text is empty, which stands for the current version.
absl::StatusOr<uint32_t> ParseVersion(std::string_view model, std::string_view version);

absl::StatusOr<v1::ExecuteRequest> ToExecuteRequest(inference::ModelInferRequest request);

// It fails if one of the outputs that were asked for has, with the code that gRPC's users expect.
absl::StatusOr<inference::ModelInferResponse> ToInferResponse(v1::ExecuteResponse response,
                                                              const ResponseForm& form);

}  // namespace daglane::daemon
