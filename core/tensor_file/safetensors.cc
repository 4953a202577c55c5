#include "core/tensor_file/safetensors.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "core/base/status.h"
#include "core/base/text.h"

namespace daglane {
namespace {

using Json = nlohmann::json;

// The format's own limit.
constexpr uint64_t kLongestHeader = 100'000'000;

// In the order of DType, from 1. The format has no complex128.
constexpr std::array<std::string_view, 17> kTypeNames = {
    "BOOL", "I8",   "I16", "I32", "I64", "U8", "U16",     "U32",    "U64",
    "F16",  "BF16", "F32", "F64", "C64", "",   "F8_E4M3", "F8_E5M2"};

std::optional<Shape> Sizes(const Json& entry, const char* field) {
  const auto list = entry.find(field);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  Shape sizes;
  for (const Json& size : *list) {
    if (!size.is_number_unsigned() || size.get<int64_t>() < 0) return std::nullopt;
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

absl::StatusOr<StoredTensor> ParseEntry(const Json& entry, uint64_t data_start) {
  const auto type = entry.find("dtype");
  const std::optional<Shape> shape = Sizes(entry, "shape");
  const std::optional<Shape> range = Sizes(entry, "data_offsets");
  if (type == entry.end() || !type->is_string() || !shape || !range || range->size() != 2) {
    return BadArgument("its entry needs a dtype, a shape and two data_offsets");
  }
  const auto name = type->get<std::string>();
  const auto* found = std::ranges::find(kTypeNames, name);
  if (name.empty() || found == kTypeNames.end()) {
    return BadArgument("its dtype ", Quote(name), " is not supported");
  }
  const auto dtype = static_cast<DType>(found - kTypeNames.begin() + 1);
  const int64_t bytes = range->back() - range->front();
  if (TensorBytes(dtype, *shape) != static_cast<size_t>(bytes)) {
    return BadArgument("its data_offsets span ", bytes, " bytes, which is not the size of ",
                       Name(dtype), FormatShape(*shape));
  }
  return StoredTensor{.dtype = dtype, .shape = *shape, .offset = data_start + range->front()};
}

}  // namespace

absl::StatusOr<StoredTensor> ReadSafetensorsHeader(const InputFile& file, std::string_view key) {
  uint64_t length = 0;
  RETURN_IF_ERROR(file.ReadAt(0, &length, sizeof length));
  if (length > kLongestHeader) {
    return BadArgument("it is not a .npy or safetensors file, or its start is damaged");
  }
  ASSIGN_OR_RETURN(const std::string text, file.ReadAt(sizeof length, length));
  Json header = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) return BadArgument("its safetensors header is not a JSON object");
  header.erase("__metadata__");

  const auto entry = key.empty() && header.size() == 1 ? header.begin() : header.find(key);
  if (entry == header.end()) {
    const std::string hint =
        Suggest(key, header.get_ref<const Json::object_t&>(),
                [](const auto& item) -> std::string_view { return item.first; });
    if (!key.empty()) return BadArgument("it has no tensor called ", Quote(key), ".", hint);
    return BadArgument("it has ", Count(header.size(), "tensor"), ", so a key is needed.", hint);
  }
  absl::StatusOr<StoredTensor> tensor = ParseEntry(*entry, sizeof length + length);
  return tensor.ok() ? tensor : Within("tensor " + Quote(entry.key()), tensor.status());
}

}  // namespace daglane
