// Prints each execution's outputs, and saves them for --output-dir.
#pragma once

#include <optional>

#include "feeder/request_stream.h"
#include "tools/cli/commands.h"

namespace daglane::cli {

class Reporter {
 public:
  // Both must outlive it.
  Reporter(const Flags& flags, const client::Signature& signature)
      : flags_(flags), signature_(signature) {}

  // Waits for the next execution in order. Fails only if an output cannot be saved.
  absl::Status Report(client::Execution& execution);
  // The same for the next request of a graph that streams, whose steps it prints as they come.
  absl::Status Report(client::RequestStream& stream);

  // An error if any output has been one.
  absl::Status Summary() const;

 private:
  bool several() const { return flags_.repeat > 1 || !flags_.inputs_file.empty(); }
  absl::Status Print(std::span<const Value> outputs);
  // The numbers that tell these outputs from the others, such as "3.0".
  std::string Position() const;
  void PrintText(std::string_view name, const Value& value);
  absl::Status Save(std::string_view name, const Value& value) const;

  const Flags& flags_;
  const client::Signature& signature_;
  uint64_t reported_ = 0;
  uint64_t failed_ = 0;
  // Set while a stream is being reported.
  std::optional<uint64_t> step_;
  // The outputs of one execution often share an error.
  std::string last_error_;
};

}  // namespace daglane::cli
