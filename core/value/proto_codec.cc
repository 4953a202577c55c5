#include "core/value/proto_codec.h"

#include <algorithm>
#include <cmath>
#include <new>

#include "absl/container/flat_hash_set.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/convert.h"
#include "core/value/element_types.h"
#include "core/value/error_value.h"
#include "core/value/memory_location.h"
#include "core/value/packed_list.h"

namespace daglane {
namespace {

using Kind = Value::Kind;

constexpr size_t kSmallestAttached = 256 << 10;
// A map costs three nested messages, and parsers stop at 100.
constexpr int kLevelsPerMessage = 24;

std::string_view PayloadOf(const Value& value) {
  return {static_cast<const char*>(value.raw().data), value.raw().word};
}

class ProtoWriter {
 public:
  explicit ProtoWriter(const ToProtoOptions& options) : options_(options) {}

  absl::Status Write(const Value& value, int depth, v1::Value* out) {
    if (depth == kLevelsPerMessage) {
      v1::Value inner;
      RETURN_IF_ERROR(Write(value, 0, &inner));
      out->set_nested(inner.SerializeAsString());
      return absl::OkStatus();
    }
    if (IsPackedList(value)) {
      const Value expanded = ExpandPackedLists(value);
      return IsError(expanded) ? ToStatus(expanded) : Write(expanded, depth, out);
    }
    if (IsOnGpu(value))
      return BadArgument("a tensor is on the GPU, and must be copied from it first");
    if (value.is_skipped()) return out->set_skipped(true), absl::OkStatus();
    out->set_flavor(static_cast<v1::Value::Flavor>(PythonTypeOf(value)));
    switch (value.kind()) {
      case Kind::kNull:
      case Kind::kError:
        break;
      case Kind::kBool:
        out->set_bool_value(value.AsBool());
        break;
      case Kind::kInt:
        out->set_int_value(value.AsInt());
        break;
      case Kind::kFloat:
        out->set_float_value(value.AsFloat());
        break;
      case Kind::kString:
        RETURN_IF_ERROR(CheckText(value.AsString()));
        IsLarge(value) ? Attach(value, out->mutable_attached_string())
                       : out->set_string_value(value.AsString());
        break;
      case Kind::kBytes:
        IsLarge(value) ? Attach(value, out->mutable_attached_bytes())
                       : out->set_bytes_value(value.AsBytes());
        break;
      case Kind::kTensor:
        WriteTensor(value.AsTensor(), out->mutable_tensor());
        break;
      case Kind::kList:
        return WriteList(value, depth, out->mutable_list());
      case Kind::kMap:
        return WriteMap(value, depth, out->mutable_map());
    }
    return absl::OkStatus();
  }

 private:
  static absl::Status CheckText(std::string_view text) {
    if (IsUtf8(text)) return absl::OkStatus();
    return BadArgument("the string ", Quote(text), " is not UTF-8; send it as bytes");
  }

  bool IsLarge(const Value& value) const {
    return options_.attachment != nullptr && value.raw().word >= kSmallestAttached;
  }

  void Attach(const Value& payload, v1::Extent* extent) const {
    Attachment& attachment = *options_.attachment;
    extent->set_offset((attachment.size + 63) / 64 * 64);
    extent->set_size(payload.raw().word);
    attachment.parts.push_back({extent->offset(), payload});
    attachment.size = extent->offset() + extent->size();
  }

  void WriteTensor(Tensor tensor, v1::Tensor* out) const {
    if (!tensor.contiguous()) tensor = tensor.Clone();
    out->set_dtype(static_cast<v1::Dtype>(tensor.dtype()));
    out->mutable_shape()->Assign(tensor.shape().begin(), tensor.shape().end());
    out->set_from_gpu(LocationOf(tensor) == MemoryLocation::kLeavingGpu);
    if (IsLarge(tensor)) {
      Attach(tensor, out->mutable_attached_data());
    } else if (!options_.as_numbers || !WriteNumbers(tensor, out)) {
      out->set_data(PayloadOf(tensor));
    }
  }

  static bool WriteNumbers(const Tensor& tensor, v1::Tensor* out) {
    const Category category = CategoryOf(tensor.dtype());
    if (category == Category::kComplex) return false;
    const Tensor doubles = Convert(tensor, DType::kFloat64);
    const std::span<const double> numbers = doubles.data<double>();
    auto inexact = [](double number) { return std::fabs(number) >= 0x1p53; };
    if (category == Category::kInteger && std::ranges::any_of(numbers, inexact)) return false;
    out->mutable_numbers()->Assign(numbers.begin(), numbers.end());
    return true;
  }

  absl::Status WriteList(const Value& list, int depth, v1::Value::List* out) {
    for (const Value& item : list.AsList())
      RETURN_IF_ERROR(Write(item, depth + 1, out->add_items()));
    return absl::OkStatus();
  }

  absl::Status WriteMap(const Value& map, int depth, v1::Value::Map* out) {
    for (size_t i = 0; i < map.size(); ++i) {
      RETURN_IF_ERROR(CheckText(map.KeyAt(i)));
      v1::Value::Map::Entry* entry = out->add_entries();
      entry->set_key(map.KeyAt(i));
      RETURN_IF_ERROR(Write(map[i], depth + 1, entry->mutable_value()));
    }
    return absl::OkStatus();
  }

  const ToProtoOptions& options_;
};

class Reader {
 public:
  explicit Reader(const Value& attachment) : attachment_(attachment) {}

  absl::StatusOr<Value> Read(const v1::Value& proto, int depth) {
    switch (proto.kind_case()) {
      case v1::Value::kSkipped:
        return proto.skipped() ? Value::Skipped() : Value();
      case v1::Value::KIND_NOT_SET:
        break;
      case v1::Value::kBoolValue:
        return proto.bool_value();
      case v1::Value::kIntValue:
        return proto.int_value();
      case v1::Value::kFloatValue:
        return proto.float_value();
      case v1::Value::kStringValue:
        return proto.string_value();
      case v1::Value::kBytesValue:
        return Value::Bytes(proto.bytes_value());
      case v1::Value::kAttachedString:
        return Attached(proto.attached_string(), Kind::kString);
      case v1::Value::kAttachedBytes:
        return Attached(proto.attached_bytes(), Kind::kBytes);
      case v1::Value::kTensor:
        return WithTypeTag(ReadTensor(proto.tensor()), proto);
      case v1::Value::kList:
      case v1::Value::kMap:
        if (depth == kMaxDepth) return BadArgument("lists and maps may nest at most 64 deep");
        return proto.has_list() ? WithTypeTag(ReadList(proto.list(), depth), proto)
                                : ReadMap(proto.map(), depth);
      case v1::Value::kNested: {
        v1::Value inner;
        if (!inner.ParseFromString(proto.nested()) || inner.has_nested()) {
          return BadArgument("`nested` does not hold a value");
        }
        return Read(inner, depth);
      }
    }
    return Value();
  }

 private:
  static absl::StatusOr<Value> WithTypeTag(absl::StatusOr<Value> value, const v1::Value& proto) {
    if (!value.ok() || !v1::Value::Flavor_IsValid(proto.flavor())) return value;
    return WithPythonType(*std::move(value), static_cast<PythonType>(proto.flavor()));
  }

  // A string or bytes that views part of the attachment.
  absl::StatusOr<Value> Attached(const v1::Extent& extent, Kind kind) const {
    daglane_value raw = attachment_.raw();
    if (raw.owner == nullptr || extent.offset() > raw.word ||
        extent.size() > raw.word - extent.offset()) {
      return BadArgument("an extent lies outside the attachment, which has ", raw.word, " bytes");
    }
    Value view = Value::Adopt({.kind = static_cast<uint8_t>(kind),
                               .word = extent.size(),
                               .data = static_cast<char*>(raw.data) + extent.offset(),
                               .owner = detail::Retain(raw.owner)});
    if (kind == Kind::kString && !IsUtf8(view.AsString())) {
      return BadArgument("an attached string is not UTF-8");
    }
    return view;
  }

  absl::StatusOr<Value> ReadTensor(const v1::Tensor& proto) const {
    if (proto.dtype() == v1::DTYPE_UNSPECIFIED || !v1::Dtype_IsValid(proto.dtype())) {
      return BadArgument("a tensor needs a dtype");
    }
    const auto dtype = static_cast<DType>(proto.dtype());
    const Dims shape = std::span(proto.shape().data(), proto.shape().size());
    const std::optional<size_t> bytes = TensorBytes(dtype, shape);
    if (!bytes) return BadArgument("the shape ", FormatShape(shape), " is impossible");

    Value holder;
    if (proto.has_attached_data()) {
      ASSIGN_OR_RETURN(holder, Attached(proto.attached_data(), Kind::kBytes));
    } else if (const auto& numbers = proto.numbers(); !numbers.empty()) {
      auto number = [&](size_t i) { return Value(numbers[static_cast<int>(i)]); };
      ASSIGN_OR_RETURN(
          holder, TensorFromNumbers(Value::Container(Kind::kList, numbers.size(), number), dtype));
    }
    const std::string_view elements = holder.is_null() ? proto.data() : PayloadOf(holder);
    if (elements.size() != *bytes) {
      return BadArgument("a tensor ", Name(dtype), FormatShape(shape), " has ",
                         Count(*bytes, "byte"), ", but ", elements.size(), " were given");
    }
    const Tensor view = Tensor::View(elements.data(), dtype, shape, {}, holder);
    const bool aligned = reinterpret_cast<uintptr_t>(elements.data()) % 64 == 0;
    return WithLocation(!holder.is_null() && aligned ? view : view.Clone(),
                        proto.from_gpu() ? MemoryLocation::kLeavingGpu : MemoryLocation::kHost);
  }

  absl::StatusOr<Value> ReadList(const v1::Value::List& list, int depth) {
    std::vector<Value> items;
    for (const v1::Value& item : list.items()) {
      ASSIGN_OR_RETURN(items.emplace_back(), Read(item, depth + 1));
    }
    return Value::List(items);
  }

  absl::StatusOr<Value> ReadMap(const v1::Value::Map& map, int depth) {
    std::vector<Value::Entry> entries;
    absl::flat_hash_set<std::string_view> keys;
    for (const v1::Value::Map::Entry& entry : map.entries()) {
      if (!keys.insert(entry.key()).second) {
        return BadArgument("a map has the key ", Quote(entry.key()), " twice");
      }
      ASSIGN_OR_RETURN(Value value, Read(entry.value(), depth + 1));
      entries.emplace_back(entry.key(), std::move(value));
    }
    return Value::Map(entries);
  }

  const Value& attachment_;
};

}  // namespace

absl::Status ToProto(const Value& value, v1::Value* out, const ToProtoOptions& options) {
  return ProtoWriter(options).Write(value, 0, out);
}

absl::StatusOr<Value> FromProto(const v1::Value& proto, const Value& attachment) try {
  return Reader(attachment).Read(proto, 0);
} catch (const std::bad_alloc&) {
  return absl::ResourceExhaustedError("there is no memory for the value");
}

void ErrorToProto(const Value& error, v1::Error* out) {
  const ErrorInfo info = UnpackError(error);
  out->set_code(static_cast<v1::Error::Code>(info.code));
  out->set_message(ToUtf8(info.message));
  out->set_type(ToUtf8(info.type));
  out->set_task(ToUtf8(info.task));
  out->set_actor(ToUtf8(info.actor));
  out->set_node(ToUtf8(info.node));
  out->set_traceback(ToUtf8(info.traceback));
  out->set_pickled(info.pickled);
}

Value ErrorFromProto(const v1::Error& proto) {
  const bool known = proto.code() != 0 && v1::Error::Code_IsValid(proto.code());
  return PackError({known ? static_cast<ErrorCode>(proto.code()) : ErrorCode::kInternal,
                    proto.message(), proto.type(), proto.task(), proto.actor(), proto.node(),
                    proto.traceback(), proto.pickled()});
}

absl::StatusOr<Value> LiteralValue(const v1::ConstantDef& constant) {
  ASSIGN_OR_RETURN(Value value, FromProto(constant.value()));
  if (constant.dtype() == v1::DTYPE_UNSPECIFIED) return value;
  if (!v1::Dtype_IsValid(constant.dtype())) return BadArgument("its dtype is unknown");
  return TensorFromNumbers(value, static_cast<DType>(constant.dtype()));
}

}  // namespace daglane
