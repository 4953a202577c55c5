#include "core/value/packed_list.h"

#include <vector>

#include "core/value/error_value.h"

namespace daglane {
namespace {

class PackedListExpander {
 public:
  // The strings will view a private copy, since the original may hold a channel's slot.
  explicit PackedListExpander(const Value& packed)
      : copy_(Value::Bytes(packed.AsBytes())), reader_(copy_) {}

  Value Take(int depth) {
    using enum PackedToken::Kind;
    const PackedToken token = reader_.Take(depth);
    switch (token.kind) {
      case kNull:
        return {};
      case kBool:
        return token.number != 0;
      case kInt:
        return static_cast<int64_t>(token.number);
      case kNegativeInt:
        return static_cast<int64_t>(~token.number);
      case kFloat:
        return std::bit_cast<double>(token.number);
      case kString:
        return View(Value::Kind::kString, token.payload);
      case kBytes:
        return View(Value::Kind::kBytes, token.payload);
      case kSharedString:
        return View(Value::Kind::kString, shared_.emplace_back(token.payload));
      case kRepeat:
        return View(Value::Kind::kString, shared_[token.number]);
      case kList:
      case kTuple:
        return WithPythonType(Value::Container(Value::Kind::kList, token.number,
                                               [&](size_t /*index*/) { return Take(depth + 1); }),
                              token.kind == kTuple ? PythonType::kTuple : PythonType::kPlain);
      case kMap:
        break;
    }
    return Value::Container(Value::Kind::kMap, 2 * token.number, [&](size_t index) {
      Value child = Take(depth + 1);
      if (index % 2 == 0 && child.kind() != Value::Kind::kString) PackedListReader::Refuse();
      return child;
    });
  }

 private:
  Value View(Value::Kind kind, std::string_view payload) const {
    return Value::Adopt({.kind = static_cast<uint8_t>(kind),
                         .word = payload.size(),
                         .data = const_cast<char*>(payload.data()),
                         .owner = detail::Retain(copy_.raw().owner)});
  }

  const Value copy_;
  PackedListReader reader_;
  std::vector<std::string_view> shared_;
};

Value ExpandOrThrow(const Value& value) {
  if (IsPackedList(value)) return PackedListExpander(value).Take(0);
  if (!HasPackedList(value)) return value;
  const std::span<const Value> children = Value::Children(value.raw());
  return WithPythonType(Value::Container(value.kind(), children.size(),
                                         [&](size_t i) { return ExpandOrThrow(children[i]); }),
                        PythonTypeOf(value));
}

}  // namespace

Value PackedListWriter::Finish() && {
  return Value::Adopt({.kind = static_cast<uint8_t>(Value::Kind::kBytes),
                       .flavor = static_cast<uint8_t>(PythonType::kPackedList),
                       .word = size_,
                       .data = detail::Payload<char>(buffer_.get()),
                       .owner = buffer_.release()});
}

// The pool's blocks are powers of two, and their untouched pages cost nothing.
void PackedListWriter::Grow(size_t least) {
  constexpr size_t kSmallestBlock = 4096;
  capacity_ = std::bit_ceil(std::max(2 * least, kSmallestBlock)) - DAGLANE_PAYLOAD_OFFSET;
  detail::Handle larger(detail::Allocate(capacity_));
  if (buffer_)
    std::memcpy(detail::Payload<char>(larger.get()), detail::Payload<char>(buffer_.get()), size_);
  buffer_ = std::move(larger);
}

void PackedListReader::Refuse() { throw Error(ErrorCode::kInternal, "a list arrived damaged"); }

Value ExpandPackedLists(const Value& value) {
  return CatchErrors([&] { return ExpandOrThrow(value); });
}

}  // namespace daglane
