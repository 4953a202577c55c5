#include "daemon/inference/tensor_codec.h"

#include <array>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/convert.h"
#include "core/value/proto_codec.h"
#include "core/value/python_type_tag.h"

namespace daglane::daemon {
namespace {

using Contents = inference::InferTensorContents;
using Length = uint32_t;

constexpr std::string_view kBytes = "BYTES";
// Each is a level of lists, and Protobuf limits how deep those may go between daemons.
constexpr size_t kMostBytesDimensions = 16;
// By Dtype. Those after FP64 have no name in the protocol.
constexpr std::array<std::string_view, v1::DTYPE_FLOAT64 + 1> kDatatypes = {
    "",       "BOOL",   "INT8",   "INT16", "INT32", "INT64", "UINT8",
    "UINT16", "UINT32", "UINT64", "FP16",  "BF16",  "FP32",  "FP64"};

// DTYPE_UNSPECIFIED if there is none.
v1::Dtype DtypeOf(std::string_view datatype) {
  const auto* found = std::ranges::find(kDatatypes, datatype);
  return static_cast<v1::Dtype>(found != kDatatypes.end() ? found - kDatatypes.begin() : 0);
}

// Calls `visit` with an element of that type, and the field of `contents` for those. False if there
// is no such field.
template <class Visit>
bool VisitField(v1::Dtype dtype, Contents& contents, const Visit& visit) {
  switch (dtype) {
    case v1::DTYPE_BOOL:
      return visit(bool{}, *contents.mutable_bool_contents()), true;
    case v1::DTYPE_INT8:
      return visit(int8_t{}, *contents.mutable_int_contents()), true;
    case v1::DTYPE_INT16:
      return visit(int16_t{}, *contents.mutable_int_contents()), true;
    case v1::DTYPE_INT32:
      return visit(int32_t{}, *contents.mutable_int_contents()), true;
    case v1::DTYPE_INT64:
      return visit(int64_t{}, *contents.mutable_int64_contents()), true;
    case v1::DTYPE_UINT8:
      return visit(uint8_t{}, *contents.mutable_uint_contents()), true;
    case v1::DTYPE_UINT16:
      return visit(uint16_t{}, *contents.mutable_uint_contents()), true;
    case v1::DTYPE_UINT32:
      return visit(uint32_t{}, *contents.mutable_uint_contents()), true;
    case v1::DTYPE_UINT64:
      return visit(uint64_t{}, *contents.mutable_uint64_contents()), true;
    case v1::DTYPE_FLOAT32:
      return visit(float{}, *contents.mutable_fp32_contents()), true;
    case v1::DTYPE_FLOAT64:
      return visit(double{}, *contents.mutable_fp64_contents()), true;
    default:
      return false;
  }
}

template <class T>
void AppendRaw(T element, std::string& raw) {
  raw.append(reinterpret_cast<const char*>(&element), sizeof element);
}

// Requires that `raw` is long enough.
template <class T>
T TakeRaw(std::string_view& raw) {
  T element{};
  raw.copy(reinterpret_cast<char*>(&element), sizeof element);
  raw.remove_prefix(sizeof element);
  return element;
}

absl::StatusOr<std::string> RawNumbersOf(InputTensor& tensor, v1::Dtype dtype) {
  std::string raw;
  absl::Status status;
  auto append = [&]<class Element>(Element /*type*/, const auto& field) {
    for (const auto number : field) {
      if constexpr (std::is_integral_v<Element>) {
        if (static_cast<Element>(number) != number)
          status = BadArgument(number, " does not fit in ", tensor.datatype(), ".");
      }
      AppendRaw(static_cast<Element>(number), raw);
    }
  };
  if (!VisitField(dtype, *tensor.mutable_contents(), append))
    return BadArgument(tensor.datatype(),
                       " has no typed contents, so it needs raw_input_contents.");
  RETURN_IF_ERROR(status);
  return raw;
}

absl::StatusOr<std::vector<std::string_view>> SplitBytes(std::string_view raw) {
  std::vector<std::string_view> elements;
  while (!raw.empty()) {
    const size_t length = raw.size() >= sizeof(Length) ? TakeRaw<Length>(raw) : raw.size() + 1;
    if (length > raw.size())
      return BadArgument("its raw contents end in the middle of an element.");
    elements.push_back(raw.substr(0, length));
    raw.remove_prefix(length);
  }
  return elements;
}

// Requires that there are as many elements as the shape has.
void Nest(std::span<const std::string_view> elements, Dims shape, bool as_text, v1::Value& value) {
  if (shape.empty())
    return as_text ? value.set_string_value(elements[0]) : value.set_bytes_value(elements[0]);
  v1::Value::List& list = *value.mutable_list();
  const size_t stride = elements.size() / std::max<int64_t>(shape[0], 1);
  for (int64_t i = 0; i < shape[0]; ++i)
    Nest(elements.subspan(i * stride, stride), shape.subspan(1), as_text, *list.add_items());
}

absl::StatusOr<v1::Value> DecodeBytes(const InputTensor& tensor, const std::string* raw, Dims shape,
                                      size_t count, bool as_text) {
  const auto& typed = tensor.contents().bytes_contents();
  std::vector<std::string_view> elements(typed.begin(), typed.end());
  if (raw != nullptr) {
    ASSIGN_OR_RETURN(elements, SplitBytes(*raw));
  }
  if (elements.size() != count)
    return BadArgument("the shape ", FormatShape(shape), " has ", Count(count, "element"), ", but ",
                       elements.size(), " were given.");
  if (as_text && !std::ranges::all_of(elements, IsUtf8))
    return BadArgument("its content_type is 'str', but it is not UTF-8.");

  if (shape.size() > kMostBytesDimensions)
    return BadArgument("a tensor of BYTES may have at most ", kMostBytesDimensions, " dimensions.");
  v1::Value value;
  count == 0 ? void(value.mutable_list()) : Nest(elements, shape, as_text, value);
  return value;
}

bool IsText(const Value& value) {
  return value.kind() == Value::Kind::kString || value.kind() == Value::Kind::kBytes;
}

bool HoldsText(const Value& value) {
  return value.kind() == Value::Kind::kList ? std::ranges::any_of(value.AsList(), HoldsText)
                                            : IsText(value);
}

// Appends the elements of lists that are nested evenly. False if they are not, or have other
// things.
bool AppendTexts(const Value& value, Dims shape, std::string& raw) {
  if (!shape.empty()) {
    return value.kind() == Value::Kind::kList && PythonTypeOf(value) != PythonType::kPickled &&
           std::cmp_equal(value.size(), shape[0]) &&
           std::ranges::all_of(value.AsList(), [&](const Value& item) {
             return AppendTexts(item, shape.subspan(1), raw);
           });
  }
  if (!IsText(value)) return false;
  const std::string_view text =
      value.kind() == Value::Kind::kString ? value.AsString() : value.AsBytes();
  AppendRaw(static_cast<Length>(text.size()), raw);
  raw += text;
  return true;
}

absl::Status CannotCarry(std::string_view what) {
  return BadArgument("it is ", what,
                     ", which this protocol cannot carry. It carries tensors, numbers, strings, "
                     "bytes, and even lists of numbers or of strings.");
}

absl::StatusOr<std::string> EncodeTensor(v1::Tensor& source, OutputTensor& tensor) {
  tensor.set_datatype(DatatypeOf(source.dtype()));
  if (tensor.datatype().empty())
    return CannotCarry(absl::StrCat("a tensor of ", Name(static_cast<DType>(source.dtype()))));
  *tensor.mutable_shape() = source.shape();
  return std::move(*source.mutable_data());
}

}  // namespace

std::string_view DatatypeOf(v1::Dtype dtype) {
  return std::cmp_less(static_cast<int>(dtype), kDatatypes.size()) ? kDatatypes[dtype] : "";
}

absl::StatusOr<v1::Value> DecodeInput(InputTensor& tensor, std::string* raw, bool as_text) {
  const Dims shape = std::span(tensor.shape().data(), tensor.shape().size());
  const std::optional<size_t> count = TensorBytes(DType::kUInt8, shape);
  if (!count) return BadArgument("the shape ", FormatShape(shape), " is impossible.");
  if (tensor.datatype() == kBytes) return DecodeBytes(tensor, raw, shape, *count, as_text);
  const v1::Dtype dtype = DtypeOf(tensor.datatype());
  if (dtype == v1::DTYPE_UNSPECIFIED)
    return BadArgument("there is no datatype ", Quote(tensor.datatype()), ".");
  ASSIGN_OR_RETURN(std::string data,
                   raw != nullptr ? std::move(*raw) : RawNumbersOf(tensor, dtype));
  const size_t element_size = SizeOf(static_cast<DType>(dtype));
  if (data.size() / element_size != *count || data.size() % element_size != 0) {
    return BadArgument(tensor.datatype(), FormatShape(shape), " has ", Count(*count, "element"),
                       " of ", Count(element_size, "byte"), ", but ", Count(data.size(), "byte"),
                       " were given.");
  }
  if (dtype == v1::DTYPE_BOOL)
    std::ranges::replace_if(data, [](char byte) { return byte != 0; }, 1);
  v1::Value value;
  std::string_view only = data;
  if (shape.empty() && dtype == v1::DTYPE_BOOL) {
    value.set_bool_value(TakeRaw<bool>(only));
  } else if (shape.empty() && dtype == v1::DTYPE_INT64) {
    value.set_int_value(TakeRaw<int64_t>(only));
  } else if (shape.empty() && dtype == v1::DTYPE_FLOAT64) {
    value.set_float_value(TakeRaw<double>(only));
  } else {
    value.mutable_tensor()->set_dtype(dtype);
    *value.mutable_tensor()->mutable_shape() = tensor.shape();
    value.mutable_tensor()->set_data(std::move(data));
  }
  return value;
}

absl::StatusOr<std::string> EncodeOutput(v1::Value value, OutputTensor& tensor) {
  if (value.has_tensor()) return EncodeTensor(*value.mutable_tensor(), tensor);
  ASSIGN_OR_RETURN(const Value whole, FromProto(value));
  Shape shape;
  const Value* first = &whole;
  for (; first->kind() == Value::Kind::kList; first = first->AsList().data()) {
    if (PythonTypeOf(*first) == PythonType::kPickled) return CannotCarry("a Python object");
    shape.push_back(static_cast<int64_t>(first->size()));
    if (shape.back() == 0) break;
  }
  if (std::string raw; IsText(*first)) {
    if (!AppendTexts(whole, shape, raw)) return CannotCarry("an uneven or mixed list");
    tensor.set_datatype(kBytes);
    tensor.mutable_shape()->Assign(shape.begin(), shape.end());
    return raw;
  }
  const absl::StatusOr<Tensor> numbers = TensorFromNumbers(whole, std::nullopt);
  // That takes the string "NaN" for a number.
  if (!numbers.ok() || HoldsText(whole))
    return CannotCarry(shape.empty() ? DescribeValue(whole)
                                     : "a list that is not an even one of numbers");
  RETURN_IF_ERROR(ToProto(*numbers, &value));
  return EncodeTensor(*value.mutable_tensor(), tensor);
}

bool CanBeTyped(const OutputTensor& tensor) {
  const v1::Dtype dtype = DtypeOf(tensor.datatype());
  return dtype != v1::DTYPE_FLOAT16 && dtype != v1::DTYPE_BFLOAT16;
}

void SetTypedContents(std::string_view raw, OutputTensor& tensor) {
  Contents& contents = *tensor.mutable_contents();
  auto fill = [&]<class Element>(Element /*type*/, auto& field) {
    // A bool's byte may hold any number.
    using Stored = std::conditional_t<std::is_same_v<Element, bool>, uint8_t, Element>;
    while (!raw.empty()) field.Add(static_cast<Element>(TakeRaw<Stored>(raw)));
  };
  if (VisitField(DtypeOf(tensor.datatype()), contents, fill)) return;
  const std::vector<std::string_view> elements = SplitBytes(raw).value();
  for (const std::string_view element : elements) contents.add_bytes_contents(element);
}

}  // namespace daglane::daemon
