#include "tools/cli/reporter.h"

#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "core/base/file.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/tensor_file/tensor_file.h"
#include "core/value/convert.h"
#include "core/value/error_value.h"
#include "core/value/json_writer.h"
#include "core/value/packed_list.h"

namespace daglane::cli {
namespace {

constexpr size_t kLongestText = 2000;

// One file name for each output name, and never a path.
std::string FileStem(std::string_view name) {
  std::string stem;
  for (const char c : name) {
    const bool special =
        c == '/' || c == '%' || absl::ascii_iscntrl(c) || (c == '.' && stem.empty());
    stem += special ? absl::StrFormat("%%%02X", c) : std::string(1, c);
  }
  return stem;
}

}  // namespace

absl::Status Reporter::Report(client::Execution& execution) {
  std::vector<Value> outputs(execution.num_outputs());
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = execution.Get(i);
  RETURN_IF_ERROR(Print(outputs));
  ++reported_;
  return absl::OkStatus();
}

absl::Status Reporter::Report(client::RequestStream& stream) {
  for (step_ = 0; std::cout; ++*step_) {
    if (!stream.Wait(client::kAtOnce)) std::cout.flush();
    while (!stream.Wait(kNever)) {
    }
    std::vector<Value> outputs = stream.Next();
    if (outputs.empty()) break;
    outputs.resize(signature_.outputs.size(), Value(outputs[0]));
    std::ranges::transform(outputs, outputs.begin(), ExpandPackedLists);
    RETURN_IF_ERROR(Print(outputs));
  }
  ++reported_;
  return absl::OkStatus();
}

std::string Reporter::Position() const {
  if (!step_) return several() ? absl::StrCat(reported_) : "";
  return several() ? absl::StrCat(reported_, ".", *step_) : absl::StrCat(*step_);
}

absl::Status Reporter::Print(std::span<const Value> outputs) {
  std::string line;
  bool failed = false;
  last_error_.clear();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = signature_.outputs[i].name;
    const Value& value = outputs[i];
    failed |= IsError(value);
    if (!flags_.output_dir.empty() && !IsError(value)) RETURN_IF_ERROR(Save(name, value));
    if (flags_.json) {
      absl::StrAppend(&line, i == 0 ? "{" : ", ", WriteJson(name), ": ", WriteJson(value));
    } else {
      PrintText(name, value);
    }
  }
  if (flags_.json) std::cout << line << "}\n";
  failed_ += failed ? 1 : 0;
  return absl::OkStatus();
}

absl::Status Reporter::Summary() const {
  if (failed_ == 0) return absl::OkStatus();
  if (reported_ == 1) return absl::UnknownError("the execution failed.");
  return absl::UnknownError(absl::StrCat(failed_, " of ", reported_, " executions failed."));
}

void Reporter::PrintText(std::string_view name, const Value& value) {
  const std::string label =
      absl::StrCat(Position().empty() ? "" : "[" + Position() + "] ", Printable(name));
  if (!IsError(value)) {
    std::cout << label << (value.is_tensor() ? ": " + ValueType::Of(value).ToString() : "") << " = "
              << WriteJson(value, kLongestText) << '\n';
    return;
  }
  const ErrorInfo error = UnpackError(value);
  std::cerr << label << ": " << error.message << '\n';
  if (std::exchange(last_error_, error.message) == error.message || error.traceback.empty()) return;
  std::cerr << absl::StripTrailingAsciiWhitespace(error.traceback) << '\n';
}

absl::Status Reporter::Save(std::string_view name, const Value& value) const {
  const std::string stem = absl::StrCat(flags_.output_dir, "/", FileStem(name),
                                        Position().empty() ? "" : "." + Position());
  if (value.is_tensor()) return SaveNpy(stem + ".npy", value.AsTensor());
  if (!ValueType::Of(value).plain) return WriteFile(stem + ".json", WriteJson(value), "\n");
  ASSIGN_OR_RETURN(Tensor scalar, TensorFromNumbers(value, std::nullopt));
  return SaveNpy(stem + ".npy", std::move(scalar));
}

}  // namespace daglane::cli
