#include "core/tensor_file/npy.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace daglane {
namespace {

constexpr uint32_t kLongestNpyHeader = 1 << 20;

struct TypeCode {
  std::string_view code;
  DType dtype;
};

constexpr std::array<TypeCode, 14> kTypeCodes = {{
    {"b1", DType::kBool},
    {"i1", DType::kInt8},
    {"i2", DType::kInt16},
    {"i4", DType::kInt32},
    {"i8", DType::kInt64},
    {"u1", DType::kUInt8},
    {"u2", DType::kUInt16},
    {"u4", DType::kUInt32},
    {"u8", DType::kUInt64},
    {"f2", DType::kFloat16},
    {"f4", DType::kFloat32},
    {"f8", DType::kFloat64},
    {"c8", DType::kComplex64},
    {"c16", DType::kComplex128},
}};

// Reads the Python dict that is the header: {'descr': '<f4', 'fortran_order': False, 'shape':
// (2,)}.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  absl::StatusOr<StoredTensor> Parse() {
    if (!Eat("{")) return Malformed();
    int seen = 0;
    while (!Eat("}")) {
      const std::string_view key = String();
      if (!Eat(":")) return Malformed();
      if (key == "descr") {
        RETURN_IF_ERROR(Type());
        seen |= 1;
      } else if (key == "fortran_order") {
        tensor_.column_major = Eat("True");
        if (!tensor_.column_major && !Eat("False")) return Malformed();
        seen |= 2;
      } else if (key == "shape" && Sizes()) {
        seen |= 4;
      } else {
        return Malformed();
      }
      Eat(",");
    }
    if (seen != 7) return BadArgument("its header lacks descr, fortran_order or shape");
    return tensor_;
  }

 private:
  absl::Status Malformed() const {
    return BadArgument("its header is malformed at ", Quote(rest_.substr(0, 20)));
  }

  bool Eat(std::string_view token) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return absl::ConsumePrefix(&rest_, token);
  }

  std::string_view String() {
    if (!Eat("'") && !Eat("\"")) return {};
    const std::string_view text = rest_.substr(0, rest_.find_first_of("'\""));
    rest_.remove_prefix(std::min(text.size() + 1, rest_.size()));
    return text;
  }

  absl::Status Type() {
    if (Eat("[")) return BadArgument("it holds a structured array, which is not a tensor");
    const std::string_view descr = String();
    const size_t start = std::min(descr.find_first_not_of("<>|="), descr.size());
    const auto* found = std::ranges::find(kTypeCodes, descr.substr(start), &TypeCode::code);
    if (found == kTypeCodes.end()) {
      return BadArgument("its type ", Quote(descr),
                         " is not supported; tensors hold bools, integers, floats of up to 64 bits "
                         "or complex numbers");
    }
    tensor_.dtype = found->dtype;
    tensor_.big_endian = descr.starts_with('>');
    return absl::OkStatus();
  }

  bool Sizes() {
    tensor_.shape.clear();
    if (!Eat("(")) return false;
    while (!Eat(")")) {
      int64_t size = 0;
      const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), size);
      if (error != std::errc()) return false;
      rest_.remove_prefix(end - rest_.begin());
      tensor_.shape.push_back(size);
      Eat("L");  // Python 2 wrote long integers so.
      Eat(",");
    }
    return true;
  }

  std::string_view rest_;
  StoredTensor tensor_;
};

}  // namespace

absl::StatusOr<StoredTensor> ReadNpyHeader(const InputFile& file) {
  ASSIGN_OR_RETURN(const std::string start, file.ReadAt(0, std::min<uint64_t>(file.size(), 8)));
  if (start.size() < 8 || !start.starts_with(kNpyMagic)) {
    return BadArgument("it does not start as a .npy file does");
  }
  const int version = static_cast<uint8_t>(start[6]);
  if (version < 1 || version > 3) return BadArgument(".npy version ", version, " is not supported");
  const size_t length_bytes = version == 1 ? 2 : 4;
  uint32_t length = 0;
  RETURN_IF_ERROR(file.ReadAt(8, &length, length_bytes));
  if (length > kLongestNpyHeader)
    return BadArgument("its header claims to be ", length, " bytes long");
  ASSIGN_OR_RETURN(const std::string header, file.ReadAt(8 + length_bytes, length));
  ASSIGN_OR_RETURN(StoredTensor tensor, HeaderParser(header).Parse());
  tensor.offset = 8 + length_bytes + length;
  return tensor;
}

absl::StatusOr<std::string> MakeNpyHeader(DType dtype, Dims shape) {
  const auto* found = std::ranges::find(kTypeCodes, dtype, &TypeCode::dtype);
  if (found == kTypeCodes.end()) return BadArgument(".npy files cannot hold ", Name(dtype));
  std::string dict = absl::StrCat("{'descr': '", SizeOf(dtype) == 1 ? "|" : "<", found->code,
                                  "', 'fortran_order': False, 'shape': (");
  for (const int64_t size : shape) absl::StrAppend(&dict, size, ", ");
  dict += "), }";
  // Ten bytes precede the dict, and the elements start at a multiple of 64.
  dict.append(63 - ((10 + dict.size()) % 64), ' ').push_back('\n');
  const std::array<char, 4> version_and_length = {1, 0, static_cast<char>(dict.size()),
                                                  static_cast<char>(dict.size() >> 8)};
  return absl::StrCat(kNpyMagic, std::string_view(version_and_length.data(), 4), dict);
}

}  // namespace daglane
