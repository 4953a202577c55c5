// The inputs of each execution, from --input, --inputs and --repeat.
#pragma once

#include <istream>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "feeder/signature.h"
#include "tools/cli/commands.h"

namespace daglane::cli {

class InputSource {
 public:
  // Reads every --input now, and --inputs only as it is needed. `flags` must outlive it.
  static absl::StatusOr<InputSource> Open(const Flags& flags);

  // Whether Next may have to wait for somebody to write more.
  bool MayBlock();

  // The next execution's inputs, in order and of their declared types, or nothing at the end.
  absl::StatusOr<std::optional<std::vector<Value>>> Next(const client::Signature& signature);

 private:
  explicit InputSource(const Flags& flags) : flags_(flags) {}

  // False at the end. Skips blank lines.
  absl::StatusOr<bool> ReadLine(std::string& line);
  absl::StatusOr<std::vector<Value>> Combine(const client::Signature& signature,
                                             std::string_view line) const;

  const Flags& flags_;
  // The keys view the flags.
  std::vector<Value::Entry> fixed_;
  // The stream of --inputs, or null, and where in it each repetition starts.
  std::unique_ptr<std::streambuf> buffer_;
  std::unique_ptr<std::istream> lines_;
  std::streampos start_;
  int64_t rounds_ = 0;
  int64_t line_number_ = 0;
};

}  // namespace daglane::cli
