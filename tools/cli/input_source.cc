#include "tools/cli/input_source.h"

#include <fcntl.h>
#include <unistd.h>

#include <ext/stdio_filebuf.h>
#include <filesystem>
#include <limits>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "core/base/file.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/tensor_file/tensor_file.h"
#include "core/value/json_reader.h"

namespace daglane::cli {
namespace {

absl::StatusOr<Value> ReadBytes(const std::string& path) {
  const absl::StatusOr<std::string> bytes = ReadFile(path, std::numeric_limits<uint64_t>::max());
  if (!bytes.ok()) return Within(Quote(path), bytes.status());
  return Value::Bytes(*bytes);
}

absl::StatusOr<Value> ReadValue(std::string_view text) {
  absl::StatusOr<Value> json = ReadJson(text);
  if (json.ok()) return json;
  std::error_code ignored;
  const bool is_file = std::filesystem::is_regular_file(text, ignored);
  if (text.starts_with('@') && !is_file) return ReadBytes(std::string(text.substr(1)));
  if (is_file || absl::EndsWithIgnoreCase(text, ".npy")) return LoadTensorFile(std::string(text));
  if (text.empty()) return BadArgument("the value is missing");
  if (text.find_first_of("[{\"-0123456789") == 0) return json;
  return BadArgument(Quote(text),
                     " is neither JSON nor a .npy file. A JSON string needs double quotes");
}

}  // namespace

absl::StatusOr<InputSource> InputSource::Open(const Flags& flags) {
  InputSource source(flags);
  for (const std::string_view flag : flags.inputs) {
    const size_t equals = flag.find('=');
    if (equals == std::string_view::npos)
      return BadArgument("--input ", Quote(flag), ": expected NAME=VALUE.");
    const std::string_view name = flag.substr(0, equals);
    absl::StatusOr<Value> value = ReadValue(flag.substr(equals + 1));
    if (!value.ok())
      return BadArgument("--input ", Printable(name), ": ", value.status().message(), ".");
    source.fixed_.emplace_back(name, *std::move(value));
  }
  if (flags.inputs_file.empty()) return source;
  const bool is_stdin = flags.inputs_file == "-";
  // Standard input may be a socket, which cannot be opened again by a name.
  const int fd = is_stdin ? STDIN_FILENO : open(flags.inputs_file.c_str(), O_RDONLY | O_CLOEXEC);
  if (fd < 0)
    return BadArgument(SystemError("cannot open " + Printable(flags.inputs_file)).message(), ".");
  source.buffer_ = std::make_unique<__gnu_cxx::stdio_filebuf<char>>(fd, std::ios::in);
  source.lines_ = std::make_unique<std::istream>(source.buffer_.get());
  source.start_ = source.lines_->tellg();
  if (flags.repeat > 1 && source.start_ == -1) {
    return BadArgument("--repeat cannot read ",
                       is_stdin ? "standard input" : Printable(flags.inputs_file),
                       " more than once.");
  }
  return source;
}

bool InputSource::MayBlock() { return lines_ != nullptr && lines_->rdbuf()->in_avail() <= 0; }

absl::StatusOr<std::optional<std::vector<Value>>> InputSource::Next(
    const client::Signature& signature) {
  if (lines_ == nullptr) {
    if (rounds_++ == flags_.repeat) return std::nullopt;
    return Combine(signature, "{}");
  }
  std::string line;
  ASSIGN_OR_RETURN(const bool more, ReadLine(line));
  if (!more) return std::nullopt;
  absl::StatusOr<std::vector<Value>> inputs = Combine(signature, line);
  if (inputs.ok()) return inputs;
  return Within(absl::StrCat(Printable(flags_.inputs_file), ":", line_number_), inputs.status());
}

absl::StatusOr<bool> InputSource::ReadLine(std::string& line) {
  while (true) {
    if (std::getline(*lines_, line)) {
      if (++line_number_ == 1 && (line.starts_with("\xFF\xFE") || line.starts_with("\xFE\xFF"))) {
        return BadArgument(Printable(flags_.inputs_file),
                           ": the file is UTF-16. Save it as UTF-8.");
      }
      if (!absl::StripAsciiWhitespace(absl::StripPrefix(line, "\xEF\xBB\xBF")).empty()) return true;
      continue;
    }
    if (lines_->bad())
      return BadArgument(SystemError("cannot read " + Printable(flags_.inputs_file)).message(),
                         ".");
    if (++rounds_ == flags_.repeat) return false;
    lines_->clear();
    lines_->seekg(start_);
    line_number_ = 0;
  }
}

absl::StatusOr<std::vector<Value>> InputSource::Combine(const client::Signature& signature,
                                                        std::string_view line) const {
  if (const std::string_view bare = absl::StripAsciiWhitespace(line); bare == "[" || bare == "{") {
    return BadArgument(
        "expected one whole object on each line, not JSON that is spread over several.");
  }
  ASSIGN_OR_RETURN(const Value object, ReadJson(line));
  if (object.kind() != Value::Kind::kMap) {
    return BadArgument("expected an object of inputs by name, but found ", DescribeValue(object),
                       ".");
  }
  std::vector<Value::Entry> named = object.AsEntries();
  named.insert(named.end(), fixed_.begin(), fixed_.end());
  ASSIGN_OR_RETURN(std::vector<Value> inputs, signature.Arrange(named));
  RETURN_IF_ERROR(signature.Conform(inputs));
  return inputs;
}

}  // namespace daglane::cli
