#include "core/value/wire_codec.h"

#include <algorithm>
#include <cstring>
#include <new>

#include "core/base/large_copy.h"
#include "core/value/error_value.h"
#include "core/value/memory_location.h"
#include "core/value/ticketed_value.h"

namespace daglane {
namespace {

using Kind = Value::Kind;

constexpr size_t kWord = sizeof(uint64_t);
constexpr size_t kErrorFields = 8;

constexpr size_t AlignUp(size_t offset, size_t alignment) {
  return (offset + alignment - 1) & ~(alignment - 1);
}

constexpr size_t PayloadStart(size_t offset, size_t bytes) {
  return bytes > kLargestPackedPayload ? AlignUp(offset, 64) : offset;
}

constexpr size_t PayloadEnd(size_t offset, size_t bytes) {
  return PayloadStart(offset, bytes) + AlignUp(bytes, kWord);
}

// Where a value's first word holds its labels: the Python type, and then the location.
constexpr size_t kLabelShift = 24;
constexpr uint64_t kLabelMask = uint64_t{0xFFFF} << kLabelShift;

constexpr uint64_t PythonTypeTag(uint8_t python_type) {
  return uint64_t{python_type} << kLabelShift;
}

uint64_t LabelsOf(const Value& tensor) {
  const MemoryLocation now = LocationOf(tensor);
  const MemoryLocation sent = now == MemoryLocation::kCameFromGpu ? MemoryLocation::kHost : now;
  return PythonTypeTag(tensor.raw().flavor) | (static_cast<uint64_t>(sent) << (kLabelShift + 8));
}

// Whatever another process wrote, it is never kGpu.
MemoryLocation LocationOnArrival(uint64_t tag) {
  const auto sent = static_cast<MemoryLocation>(tag >> (kLabelShift + 8));
  if (sent == MemoryLocation::kLeavingGpu) return MemoryLocation::kCameFromGpu;
  return sent == MemoryLocation::kApart ? sent : MemoryLocation::kHost;
}

constexpr uint64_t TensorTag(uint8_t dtype, size_t rank) {
  return static_cast<uint64_t>(Kind::kTensor) | (uint64_t{dtype} << 8) | (rank << 16);
}

constexpr Kind KindOfErrorField(size_t index) {
  return index == 0 ? Kind::kInt : index + 1 == kErrorFields ? Kind::kBytes : Kind::kString;
}

// Where the encoding of `value` ends if it starts at `offset`.
size_t EndOf(const Value& value, size_t offset) {
  const daglane_value& raw = value.raw();
  switch (value.kind()) {
    case Kind::kNull:
      return offset + kWord;
    case Kind::kBool:
    case Kind::kInt:
    case Kind::kFloat:
      return offset + (2 * kWord);
    case Kind::kString:
    case Kind::kBytes:
      return PayloadEnd(offset + (2 * kWord), raw.word);
    case Kind::kTensor:
      return PayloadEnd(offset + ((1 + raw.rank) * kWord), raw.word);
    default:
      offset += 2 * kWord;
      for (const Value& child : Value::Children(raw)) offset = EndOf(child, offset);
      return offset;
  }
}

// How much of its own payload a value leaves out of its Pieces. Alignment is kept.
size_t GapOf(const Value& value) {
  constexpr size_t kSmallestGap = 4096;
  const daglane_value& raw = value.raw();
  const bool has_payload = value.kind() >= Kind::kString && value.kind() < Kind::kList;
  const bool large = has_payload && raw.word >= kSmallestGap;
  return large && (raw.flags & DAGLANE_VALUE_STRIDED) == 0 ? raw.word / 64 * 64 : 0;
}

size_t SumOfGaps(const Value& value) {
  if (value.kind() < Kind::kList) return GapOf(value);
  size_t sum = 0;
  for (const Value& child : Value::Children(value.raw())) sum += SumOfGaps(child);
  return sum;
}

class Encoder {
 public:
  explicit Encoder(std::byte* out, std::vector<Pieces::Gap>* gaps = nullptr, size_t offset = 0)
      : out_(out), gaps_(gaps), offset_(offset) {}

  void PutOutermost(const Value& value) {
    if (!HasTicket(value)) [[likely]] {
      return Put(value);
    }
    for (const Value& part : value.AsList()) Put(part);
  }

  void Put(const Value& value) {
    const daglane_value& raw = value.raw();
    if (value.is_tensor()) {
      PutWord(TensorTag(raw.dtype, raw.rank) | LabelsOf(value));
      for (size_t axis = 0; axis < raw.rank; ++axis) PutWord(raw.shape[axis]);
      PutPayload(value);
      return;
    }
    PutWord(raw.kind | PythonTypeTag(raw.flavor));
    if (value.is_null()) return;
    PutWord(raw.word);
    if (value.kind() >= Kind::kList) {
      for (const Value& child : Value::Children(raw)) Put(child);
    } else if (value.kind() >= Kind::kString) {
      PutPayload(value);
    }
  }

 private:
  void PutWord(uint64_t word) {
    std::memcpy(out_ + offset_, &word, kWord);
    offset_ += kWord;
  }

  void PutPayload(const Value& value) {
    const daglane_value& raw = value.raw();
    const size_t start = PayloadStart(offset_, raw.word);
    const auto* data = static_cast<const std::byte*>(raw.data);
    const size_t gap = gaps_ != nullptr ? GapOf(value) : 0;
    if (gap != 0) gaps_->push_back({start, {data, gap}, raw.owner});
    if ((raw.flags & DAGLANE_VALUE_STRIDED) != 0) {
      value.AsTensor().CopyTo(out_ + start);
    } else {
      CopyBytes(out_ + start, data + gap, raw.word - gap);
    }
    offset_ = PayloadEnd(offset_, raw.word) - gap;
  }

  std::byte* out_;
  std::vector<Pieces::Gap>* gaps_;
  size_t offset_;
};

// After the first fault it reads only zeros and makes only nulls, so callers check once, at the
// end.
class Decoder {
 public:
  Decoder(std::span<const std::byte> bytes, daglane_object* owner) : bytes_(bytes), owner_(owner) {}

  bool finished() const { return !damaged_ && offset_ == bytes_.size(); }

  // For what follows a whole value.
  void TakeTicketOf(Value& value) {
    Value ticket = Take(0);
    value = IsTicket(ticket) ? WithTicket(std::move(value), std::move(ticket)) : Damaged();
  }

  Value Take(int depth) {
    const uint64_t tag = TakeWord();
    daglane_value raw{.kind = static_cast<uint8_t>(tag)};
    const auto python_type = static_cast<PythonType>(tag >> kLabelShift);
    switch (static_cast<Kind>(raw.kind)) {
      case Kind::kNull:
        return WithPythonType({}, python_type);
      case Kind::kBool:
      case Kind::kInt:
      case Kind::kFloat:
        raw.word = TakeWord();
        return Value::Adopt(raw);
      case Kind::kString:
      case Kind::kBytes:
        raw.word = TakeWord();
        return WithPythonType(TakePayload(raw), python_type);
      case Kind::kTensor:
        raw.dtype = static_cast<uint8_t>(tag >> 8);
        raw.rank = static_cast<uint8_t>(tag >> 16);
        return WithLocation(WithPythonType(TakeTensor(raw), python_type), LocationOnArrival(tag));
      case Kind::kList:
      case Kind::kMap:
      case Kind::kError:
        return WithPythonType(TakeContainer(static_cast<Kind>(raw.kind), depth), python_type);
    }
    return Damaged();
  }

 private:
  Value Damaged() {
    damaged_ = true;
    offset_ = bytes_.size();
    return {};
  }

  size_t remaining() const { return bytes_.size() - offset_; }

  uint64_t TakeWord() {
    uint64_t word = 0;
    if (remaining() < kWord) {
      Damaged();
    } else {
      std::memcpy(&word, bytes_.data() + offset_, kWord);
      offset_ += kWord;
    }
    return word;
  }

  Value TakeTensor(daglane_value& raw) {
    if (remaining() < raw.rank * kWord) return Damaged();
    raw.shape = reinterpret_cast<const int64_t*>(bytes_.data() + offset_);
    offset_ += raw.rank * kWord;
    const std::optional<size_t> bytes =
        TensorBytes(static_cast<DType>(raw.dtype), std::span(raw.shape, raw.rank));
    if (!bytes) return Damaged();
    raw.word = *bytes;
    return TakePayload(raw);
  }

  Value TakePayload(daglane_value& raw) {
    if (raw.word > remaining() || PayloadEnd(offset_, raw.word) > bytes_.size()) return Damaged();
    const std::byte* start = bytes_.data() + PayloadStart(offset_, raw.word);
    offset_ = PayloadEnd(offset_, raw.word);
    if (owner_ != nullptr && raw.word > kLargestPackedPayload) {
      raw.data = const_cast<std::byte*>(start);
      raw.owner = detail::Retain(owner_);
      return Value::Adopt(raw);
    }
    const std::string_view payload(reinterpret_cast<const char*>(start), raw.word);
    if (static_cast<Kind>(raw.kind) == Kind::kString) return payload;
    if (static_cast<Kind>(raw.kind) == Kind::kBytes) return Value::Bytes(payload);
    Value tensor = Tensor::Empty(static_cast<DType>(raw.dtype), std::span(raw.shape, raw.rank));
    CopyBytes(tensor.raw().data, start, tensor.raw().word);
    return tensor;
  }

  Value TakeContainer(Kind kind, int depth) {
    const uint64_t count = TakeWord();
    if (depth == kMaxDepth || count > remaining() / kWord) return Damaged();
    if (kind == Kind::kMap && count % 2 != 0) return Damaged();
    if (kind == Kind::kError && (count != kErrorFields || depth != 0)) return Damaged();
    return Value::Container(kind, count, [&](size_t i) {
      Value child = Take(depth + 1);
      if (kind == Kind::kMap && i % 2 == 0 && child.kind() != Kind::kString) Damaged();
      if (kind == Kind::kError && child.kind() != KindOfErrorField(i)) Damaged();
      return child;
    });
  }

  std::span<const std::byte> bytes_;
  daglane_object* owner_;
  size_t offset_ = 0;
  bool damaged_ = false;
};

}  // namespace

size_t EncodedSize(const Value& value) {
  return HasTicket(value) ? EndOf(value[1], EndOf(value[0], 0)) : EndOf(value, 0);
}

void Encode(const Value& value, std::byte* out) { Encoder(out).PutOutermost(value); }

void EncodeTicketInPlace(const Value& ticketed, std::byte* out) {
  Encoder(out, nullptr, EndOf(ticketed[0], 0)).Put(ticketed[1]);
}

void EncodeInPieces(const Value& value, Pieces& pieces) {
  // The padding is zeroed, as it will leave this machine.
  pieces.rest.assign(EncodedSize(value) - SumOfGaps(value), std::byte{0});
  pieces.gaps.clear();
  Encoder(pieces.rest.data(), &pieces.gaps).PutOutermost(value);
}

size_t EncodedTensorSize(size_t rank, size_t bytes) {
  return PayloadEnd((1 + rank) * kWord, bytes);
}

daglane_value EncodeTensorInPlace(DType dtype, Dims shape, size_t bytes, std::byte* out) {
  auto* words = reinterpret_cast<int64_t*>(out);
  auto update = [&](size_t index, int64_t word) {
    if (words[index] != word) words[index] = word;
  };
  const uint64_t labels = words[0] & kLabelMask;
  update(0, static_cast<int64_t>(TensorTag(static_cast<uint8_t>(dtype), shape.size()) | labels));
  for (size_t axis = 0; axis < shape.size(); ++axis) update(1 + axis, shape[axis]);
  return {.kind = static_cast<uint8_t>(Kind::kTensor),
          .dtype = static_cast<uint8_t>(dtype),
          .rank = static_cast<uint8_t>(shape.size()),
          .word = bytes,
          .data = out + PayloadStart((1 + shape.size()) * kWord, bytes),
          .shape = words + 1};
}

void EncodeLabelsInPlace(const Value& tensor, std::byte* out) {
  uint64_t& tag = *reinterpret_cast<uint64_t*>(out);
  if ((tag & kLabelMask) != LabelsOf(tensor)) tag = (tag & ~kLabelMask) | LabelsOf(tensor);
}

absl::StatusOr<Value> Decode(std::span<const std::byte> bytes, daglane_object* owner) try {
  Decoder decoder(bytes, owner);
  Value value = decoder.Take(0);
  if (!decoder.finished()) [[unlikely]] {
    decoder.TakeTicketOf(value);
    if (!decoder.finished()) return absl::InternalError("a value arrived damaged");
  }
  return value;
} catch (const std::bad_alloc&) {
  return absl::ResourceExhaustedError("there is no memory for a value that arrived");
}

Value Settle(Value value) {
  auto unsettled = [](const Value& tensor) {
    return !IsOnGpu(tensor) && ((tensor.raw().flags & DAGLANE_VALUE_STRIDED) != 0 ||
                                detail::HasFlag(tensor.raw().owner, DAGLANE_OBJECT_UNOWNED));
  };
  if (!AnyTensor(value, unsettled)) return value;
  return *ReplaceTensors(std::move(value), unsettled,
                         [](const Tensor& view) -> Value { return view.Clone(); });
}

Value DeepCopy(const Value& value) {
  if (value.kind() < Value::Kind::kString) return value;
  return CatchErrors([&] {
    const size_t size = EncodedSize(value);
    const Tensor buffer = Tensor::Empty(DType::kUInt8, {static_cast<int64_t>(size)});
    auto* bytes = static_cast<std::byte*>(buffer.raw().data);
    Encode(value, bytes);
    return ValueOrError(Decode({bytes, size}, buffer.raw().owner));
  });
}

}  // namespace daglane
