// What can be decoded encodes to something that decodes to the same again.
#include <vector>

#include "absl/log/check.h"
#include "core/value/error_value.h"
#include "core/value/packed_list.h"
#include "core/value/wire_codec.h"
#include "tests/fuzz/target.h"

namespace {

std::vector<std::byte> Encoded(const daglane::Value& value) {
  std::vector<std::byte> bytes(daglane::EncodedSize(value));
  daglane::Encode(value, bytes.data());
  return bytes;
}

}  // namespace

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  // Exactly its size, so that a read past the end is caught.
  const auto* start = reinterpret_cast<const std::byte*>(data);
  const std::vector<std::byte> bytes(start, start + size);
  const absl::StatusOr<daglane::Value> value = daglane::Decode(bytes, nullptr);
  if (!value.ok()) return 0;
  daglane::ToStatus(*value).IgnoreError();
  CHECK(!daglane::HasPackedList(daglane::ExpandPackedLists(*value)));
  const std::vector<std::byte> again = Encoded(*value);
  CHECK(Encoded(daglane::Decode(again, nullptr).value()) == again);
  return 0;
}
