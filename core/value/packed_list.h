// A compact form for a long list or map that has no tensors, in which Python sends one.
//
// An ordinary list takes 40 bytes for each item, and another allocation for each string. A packed
// one is a single bytes value with the Python type kPackedList. Python reads that directly. Before
// anything else sees the value, ExpandPackedLists makes it the ordinary list that it stands for.
//
// The bytes are a sequence of tokens. A token is one byte, with its kind in the upper four bits and
// a length in the lower four, and then a little-endian number of that length.
#pragma once

#include <daglane/value.h>

#include <bit>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

#include "core/value/python_type_tag.h"

namespace daglane {

// Shorter lists and maps gain too little to be packed.
inline constexpr size_t kShortestPackedList = 64;

struct PackedToken {
  // Each comment says what the number is.
  enum class Kind : uint8_t {
    kNull,
    kBool,
    // The integer, or for a negative one, its complement.
    kInt,
    kNegativeInt,
    // Its bits.
    kFloat,
    // The size of the payload, which follows.
    kString,
    kBytes,
    // The same, for a string that later tokens may refer to.
    kSharedString,
    // How many shared strings came before the one that this repeats.
    kRepeat,
    // The number of items or entries, which follow. An entry is a key and then a value.
    kList,
    kTuple,
    kMap,
  };

  bool has_payload() const { return kind >= Kind::kString && kind <= Kind::kSharedString; }

  Kind kind = Kind::kNull;
  uint64_t number = 0;
  std::string_view payload;
};

class PackedListWriter {
 public:
  void Put(PackedToken::Kind kind, uint64_t number, std::string_view payload = {}) {
    const size_t most = 1 + sizeof number + payload.size();
    if (capacity_ - size_ < most) [[unlikely]] {
      Grow(size_ + most);
    }
    const size_t length = (std::bit_width(number) + 7) / 8;
    char* out = detail::Payload<char>(buffer_.get()) + size_;
    *out = static_cast<char>((static_cast<size_t>(kind) << 4) | length);
    std::memcpy(out + 1, &number, sizeof number);
    payload.copy(out + 1 + length, payload.size());
    size_ += 1 + length + payload.size();
  }

  Value Finish() &&;

 private:
  void Grow(size_t least);

  detail::Handle buffer_;
  size_t size_ = 0;
  size_t capacity_ = 0;
};

// Its methods throw an Error if the bytes are damaged.
class PackedListReader {
 public:
  explicit PackedListReader(const Value& packed) : rest_(packed.AsBytes()) {}

  // `depth` is the number of containers around the token.
  PackedToken Take(int depth) {
    const auto first = static_cast<uint8_t>(TakeBytes(1)[0]);
    PackedToken token{.kind = static_cast<PackedToken::Kind>(first >> 4)};
    if ((first & 15) > sizeof token.number || token.kind > PackedToken::Kind::kMap) Refuse();
    for (int shift = 0; const char byte : TakeBytes(first & 15))
      token.number |= uint64_t{static_cast<uint8_t>(byte)} << std::exchange(shift, shift + 8);
    if (token.has_payload()) token.payload = TakeBytes(token.number);
    if (token.kind == PackedToken::Kind::kSharedString) ++num_shared_;
    if (token.kind == PackedToken::Kind::kRepeat && token.number >= num_shared_) Refuse();
    if (token.kind >= PackedToken::Kind::kList &&
        (token.number > rest_.size() || depth == kMaxDepth))
      Refuse();
    return token;
  }

  [[noreturn]] static void Refuse();

 private:
  std::string_view TakeBytes(size_t count) {
    if (count > rest_.size()) Refuse();
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::string_view rest_;
  uint64_t num_shared_ = 0;
};

inline bool IsPackedList(const Value& value) {
  return PythonTypeOf(value) == PythonType::kPackedList && value.kind() == Value::Kind::kBytes;
}

// Whether the value is a packed list, or holds one at any depth.
inline bool HasPackedList(const Value& value) {
  if (value.kind() < Value::Kind::kList) return IsPackedList(value);
  return std::ranges::any_of(Value::Children(value.raw()), HasPackedList);
}

// An equal value with no packed list in it, or an error value.
Value ExpandPackedLists(const Value& value);

}  // namespace daglane
