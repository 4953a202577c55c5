#include "daemon/inference/infer_messages.h"

#include "absl/strings/numbers.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "daemon/inference/tensor_codec.h"

namespace daglane::daemon {
namespace {

using Parameters = google::protobuf::Map<std::string, inference::InferParameter>;

const inference::InferParameter& ParameterOf(const Parameters& parameters, const char* name) {
  const auto found = parameters.find(name);
  return found != parameters.end() ? found->second : inference::InferParameter::default_instance();
}

// These change what Triton computes or where it puts that, so ignoring one would be a wrong result.
absl::Status RefuseExtensions(const Parameters& parameters) {
  for (const char* name : {"shared_memory_region", "classification", "sequence_id"}) {
    if (parameters.contains(name))
      return BadArgument("Daglane does not have Triton's parameter ", Quote(name), ".");
  }
  return absl::OkStatus();
}

absl::Status StatusOf(const v1::Error& error) {
  switch (error.code()) {
    case v1::Error::CODE_INVALID_ARGUMENT:
      return absl::InvalidArgumentError(error.message());
    case v1::Error::CODE_NOT_FOUND:
      return absl::NotFoundError(error.message());
    case v1::Error::CODE_CAPACITY:
      return absl::ResourceExhaustedError(error.message());
    case v1::Error::CODE_CANCELLED:
      return absl::CancelledError(error.message());
    case v1::Error::CODE_DEADLINE_PASSED:
      return absl::DeadlineExceededError(error.message());
    case v1::Error::CODE_GRAPH_CLOSED:
    case v1::Error::CODE_ACTOR_DIED:
    case v1::Error::CODE_UNAVAILABLE:
    case v1::Error::CODE_CHANNEL_FAILED:
      return absl::UnavailableError(error.message());
    default:
      return absl::InternalError(error.message());
  }
}

absl::StatusOr<std::vector<v1::Output*>> ChooseOutputs(v1::ExecuteResponse& response,
                                                       const ResponseForm& form) {
  auto& all = *response.mutable_outputs();
  if (form.outputs.empty()) return std::vector(all.pointer_begin(), all.pointer_end());
  std::vector<v1::Output*> chosen;
  for (const std::string& name : form.outputs) {
    const auto found = std::ranges::find(all, name, &v1::Output::name);
    if (found == all.end())
      return BadArgument("graph ", Quote(form.model), " has no output ", Quote(name), ".",
                         Suggest(name, all, std::mem_fn(&v1::Output::name)));
    if (std::ranges::count(chosen, &*found) == 0) chosen.push_back(&*found);
  }
  return chosen;
}

}  // namespace

ResponseForm ResponseForm::Of(const inference::ModelInferRequest& request) {
  ResponseForm form{
      .model = request.model_name(),
      .id = request.id(),
      .is_typed = request.raw_input_contents().empty() && !request.inputs().empty(),
      .marks_end =
          ParameterOf(request.parameters(), "triton_enable_empty_final_response").bool_param()};
  for (const auto& output : request.outputs()) form.outputs.push_back(output.name());
  return form;
}

inference::ModelInferResponse ResponseForm::Empty() const {
  inference::ModelInferResponse response;
  response.set_model_name(model);
  response.set_id(id);
  return response;
}

absl::StatusOr<uint32_t> ParseVersion(std::string_view model, std::string_view version) {
  uint32_t number = 0;
  if (version.empty() || (absl::SimpleAtoi(version, &number) && number != 0)) return number;
  return absl::NotFoundError(absl::StrCat("graph ", Quote(model), " has no version ",
                                          Quote(version), ". Versions count from 1."));
}

absl::StatusOr<v1::ExecuteRequest> ToExecuteRequest(inference::ModelInferRequest request) {
  v1::ExecuteRequest converted;
  converted.set_graph(request.model_name());
  converted.set_execute_only(true);
  converted.set_without_attachments(true);
  ASSIGN_OR_RETURN(const uint32_t version,
                   ParseVersion(request.model_name(), request.model_version()));
  converted.set_version(version);
  // Triton's timeout is in microseconds, and 0 means none.
  const inference::InferParameter& timeout = ParameterOf(request.parameters(), "timeout");
  const double microseconds =
      static_cast<double>(timeout.int64_param()) + static_cast<double>(timeout.uint64_param());
  if (microseconds > 0) converted.set_deadline_seconds(microseconds / 1e6);
  RETURN_IF_ERROR(RefuseExtensions(request.parameters()));
  for (const auto& output : request.outputs())
    RETURN_IF_ERROR(RefuseExtensions(output.parameters()));
  for (const InputTensor& input : request.inputs())
    RETURN_IF_ERROR(RefuseExtensions(input.parameters()));

  const bool is_raw = !request.raw_input_contents().empty();
  if (is_raw && request.raw_input_contents_size() != request.inputs_size())
    return BadArgument("raw_input_contents must have one item for each input, or none.");
  for (int i = 0; i < request.inputs_size(); ++i) {
    InputTensor& input = *request.mutable_inputs(i);
    const std::string subject = "the input " + Quote(input.name());
    if (converted.inputs().contains(input.name())) return BadArgument(subject, " is given twice.");
    if (is_raw && input.contents().ByteSizeLong() != 0)
      return BadArgument(subject, " has both raw and typed contents.");
    const Parameters& nearest =
        input.parameters().contains("content_type") ? input.parameters() : request.parameters();
    absl::StatusOr<v1::Value> value =
        DecodeInput(input, is_raw ? request.mutable_raw_input_contents(i) : nullptr,
                    ParameterOf(nearest, "content_type").string_param() == "str");
    if (!value.ok()) return Within(subject, value.status());
    (*converted.mutable_inputs())[input.name()] = *std::move(value);
  }
  return converted;
}

absl::StatusOr<inference::ModelInferResponse> ToInferResponse(v1::ExecuteResponse response,
                                                              const ResponseForm& form) {
  if (response.has_error()) return StatusOf(response.error());
  inference::ModelInferResponse converted = form.Empty();
  converted.set_model_version(absl::StrCat(response.version()));
  ASSIGN_OR_RETURN(const std::vector<v1::Output*> outputs, ChooseOutputs(response, form));
  for (v1::Output* output : outputs) {
    if (output->has_error()) return StatusOf(output->error());
    if (output->value().skipped()) continue;
    OutputTensor& tensor = *converted.add_outputs();
    tensor.set_name(output->name());
    absl::StatusOr<std::string> raw = EncodeOutput(std::move(*output->mutable_value()), tensor);
    if (!raw.ok())
      return absl::FailedPreconditionError(
          absl::StrCat("the output ", Quote(output->name()), ": ", raw.status().message()));
    converted.add_raw_output_contents(*std::move(raw));
  }
  if (form.is_typed && std::ranges::all_of(converted.outputs(), CanBeTyped)) {
    for (int i = 0; i < converted.outputs_size(); ++i)
      SetTypedContents(converted.raw_output_contents(i), *converted.mutable_outputs(i));
    converted.clear_raw_output_contents();
  }
  if (std::in_range<int>(converted.ByteSizeLong())) return converted;
  return absl::ResourceExhaustedError(
      "the outputs exceed 2 GiB, which this protocol cannot carry.");
}

}  // namespace daglane::daemon
