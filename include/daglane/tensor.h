// A Value that is an n-dimensional array, in host memory or on an actor's GPU.
#pragma once

#include <daglane/dtype.h>
#include <daglane/value.h>

#include <array>
#include <optional>
#include <ranges>

namespace daglane {

// A parameter that takes sizes as `{2, 3}`, a vector or a span. It does not own them.
class Dims : public std::span<const int64_t> {
 public:
  Dims() = default;
  Dims(std::initializer_list<int64_t> dims) : span(std::data(dims), dims.size()) {}
  template <std::convertible_to<std::span<const int64_t>> Range>
  Dims(const Range& dims) : span(dims) {}
};

// The size of a tensor; nothing if the type is unknown, or the shape is negative, absurdly large
// or has more than 64 dimensions.
inline std::optional<size_t> TensorBytes(DType dtype, Dims shape) {
  constexpr size_t kLimit = size_t{1} << 60;
  size_t bytes = SizeOf(dtype);
  if (bytes == 0 || shape.size() > kMaxDepth) return std::nullopt;
  bool empty = false;
  for (const int64_t dim : shape) {
    empty |= dim == 0;
    if (dim < 0 || __builtin_mul_overflow(bytes, std::max<int64_t>(dim, 1), &bytes)) {
      return std::nullopt;
    }
  }
  if (bytes > kLimit) return std::nullopt;
  return empty ? 0 : bytes;
}

// Tensors that Daglane makes or delivers are row-major, contiguous and aligned to 64 bytes. A
// default-constructed or moved-from Tensor is a null Value.
class Tensor : public Value {
 public:
  Tensor() = default;

  // A tensor whose elements are yet to be written.
  static Tensor Empty(DType dtype, Dims shape) {
    const size_t bytes = CheckedBytes(dtype, shape);
    const size_t offset = (shape.size_bytes() + 63) / 64 * 64;
    Tensor tensor(Owning(Kind::kTensor, bytes, offset + bytes));
    auto* payload = static_cast<std::byte*>(tensor.raw().data);
    tensor.Place(dtype, shape, payload, payload + offset);
    return tensor;
  }

  // A copy of `elements`.
  template <std::ranges::contiguous_range Range>
  static Tensor Of(const Range& elements, Dims shape) {
    using T = std::ranges::range_value_t<Range>;
    Tensor tensor = Empty(DTypeOf<T>(), shape);
    if (tensor.num_elements() != std::ranges::size(elements)) {
      throw Error(ErrorCode::kInvalidArgument,
                  "the shape has " + std::to_string(tensor.num_elements()) + " elements, but " +
                      std::to_string(std::ranges::size(elements)) + " were given");
    }
    std::ranges::copy(elements, tensor.mutable_data<T>().begin());
    return tensor;
  }
  template <class T>
  static Tensor Of(std::initializer_list<T> elements) {
    return Of(elements, {static_cast<int64_t>(elements.size())});
  }

  // A read-only view of memory, with strides counted in elements; none means contiguous. If the
  // memory belongs to another Value, pass that as `owner`. Otherwise it must stay as it is until
  // the Execute that takes the view returns, or, if a method returns the view, until the actor's
  // next method starts.
  static Tensor View(const void* data, DType dtype, Dims shape, Dims strides = {},
                     Value owner = {}) {
    if (!strides.empty() && strides.size() != shape.size()) {
      throw Error(ErrorCode::kInvalidArgument, "a view needs one stride for each dimension");
    }
    const size_t bytes = CheckedBytes(dtype, shape);
    Tensor tensor(Owning(Kind::kTensor, bytes, sizeof(Value) + (2 * shape.size_bytes())));
    daglane_object* object = tensor.raw().owner;
    const bool unowned =
        owner.raw().owner == nullptr || detail::HasFlag(owner.raw().owner, DAGLANE_OBJECT_UNOWNED);
    object->flags = DAGLANE_OBJECT_READ_ONLY | (unowned ? DAGLANE_OBJECT_UNOWNED : 0);
    Value* kept = std::construct_at(detail::Payload<Value>(object), std::move(owner));
    object->num_values = 1;
    int64_t* after_shape = tensor.Place(dtype, shape, kept + 1, const_cast<void*>(data));
    if (bytes != 0 && !IsRowMajor(shape, strides)) {
      std::ranges::copy(strides, after_shape);
      tensor.mutable_raw()->flags = DAGLANE_VALUE_STRIDED;
    }
    return tensor;
  }

  DType dtype() const { return static_cast<DType>(raw().dtype); }
  size_t rank() const { return raw().rank; }
  std::span<const int64_t> shape() const { return {raw().shape, rank()}; }
  size_t num_bytes() const { return raw().word; }
  size_t num_elements() const { return num_bytes() == 0 ? 0 : num_bytes() / SizeOf(dtype()); }
  bool contiguous() const { return (raw().flags & DAGLANE_VALUE_STRIDED) == 0; }
  // Only an actor that has a GPU ever sees such a tensor. It is always contiguous.
  bool on_gpu() const { return raw().residence == DAGLANE_ON_GPU; }

  // Whether mutable_data() can write in place: nothing else refers to this tensor's memory.
  bool writable() const {
    const daglane_object* owner = raw().owner;
    return owner != nullptr && detail::IsUnique(owner) &&
           !detail::HasFlag(owner, DAGLANE_OBJECT_READ_ONLY);
  }

  // The elements of a contiguous tensor. T is the element type, or std::byte for any.
  template <class T>
  std::span<const T> data() const {
    if (!contiguous()) {
      throw Error(ErrorCode::kInvalidArgument, "the tensor is strided; use Clone() first");
    }
    RequirePlace(/*gpu=*/false);
    return Elements<T>();
  }

  // The same for writing. Unless the tensor is writable(), it first becomes a copy of itself.
  template <class T>
  std::span<T> mutable_data() {
    RequirePlace(/*gpu=*/false);
    if (!writable()) *this = Clone();
    return Elements<T>();
  }

  // The address of the elements of a tensor that is on_gpu().
  template <class T>
  const T* gpu_data() const {
    RequirePlace(/*gpu=*/true);
    return Elements<T>().data();
  }

  // The same for writing. The tensor must be writable(), as one from Context::CopyToGpu is.
  template <class T>
  T* mutable_gpu_data() {
    RequirePlace(/*gpu=*/true);
    if (writable()) return Elements<T>().data();
    throw Error(ErrorCode::kInvalidArgument, "the tensor is shared; use Context::CopyToGpu first");
  }

  // A contiguous copy in new memory.
  Tensor Clone() const {
    Tensor copy = Empty(dtype(), shape());
    CopyTo(copy.raw().data);
    copy.mutable_raw()->flavor = raw().flavor;
    copy.mutable_raw()->residence = raw().residence;
    return copy;
  }

  // Writes the elements in row-major order to num_bytes() bytes at `out`.
  void CopyTo(void* out) const {
    RequirePlace(/*gpu=*/false);
    if (num_bytes() == 0) return;
    if (contiguous()) {
      std::memcpy(out, raw().data, num_bytes());
      return;
    }
    switch (SizeOf(dtype())) {
      case 1:
        return Gather<1>(static_cast<std::byte*>(out));
      case 2:
        return Gather<2>(static_cast<std::byte*>(out));
      case 4:
        return Gather<4>(static_cast<std::byte*>(out));
      case 8:
        return Gather<8>(static_cast<std::byte*>(out));
      default:
        return Gather<16>(static_cast<std::byte*>(out));
    }
  }

 private:
  friend class Value;

  explicit Tensor(Value value) : Value(std::move(value)) {}

  void RequirePlace(bool gpu) const {
    if (on_gpu() != gpu) [[unlikely]] {
      throw Error(ErrorCode::kInvalidArgument,
                  gpu ? "the tensor is in host memory; use Context::CopyToGpu first"
                      : "the tensor is on the GPU; use Context::CopyToCpu first");
    }
  }

  static size_t CheckedBytes(DType dtype, Dims shape) {
    if (const std::optional<size_t> bytes = TensorBytes(dtype, shape)) return *bytes;
    throw Error(ErrorCode::kInvalidArgument,
                "a tensor needs a dtype and at most 64 sizes, none negative or absurdly large");
  }

  static bool IsRowMajor(Dims shape, Dims strides) {
    int64_t expected = 1;
    for (size_t axis = strides.size(); axis-- > 0; expected *= shape[axis]) {
      if (shape[axis] != 1 && strides[axis] != expected) return false;
    }
    return true;
  }

  // Copies the shape to `dims`, and returns its end there.
  int64_t* Place(DType dtype, Dims shape, void* dims, void* elements) {
    daglane_value& tensor = *mutable_raw();
    tensor.dtype = static_cast<uint8_t>(dtype);
    tensor.rank = static_cast<uint8_t>(shape.size());
    tensor.shape = static_cast<int64_t*>(dims);
    tensor.data = elements;
    return std::ranges::copy(shape, static_cast<int64_t*>(dims)).out;
  }

  template <class T>
  std::span<T> Elements() const {
    if constexpr (!std::is_same_v<T, std::byte>) {
      if (dtype() != DTypeOf<T>()) [[unlikely]] {
        throw Error(ErrorCode::kInvalidArgument,
                    "expected a tensor of " + std::string(Name(DTypeOf<T>())) + ", but it is of " +
                        std::string(Name(dtype())));
      }
    }
    return {static_cast<T*>(raw().data), num_bytes() / sizeof(T)};
  }

  template <int64_t kSize>
  void Gather(std::byte* out) const {
    const int64_t* dims = raw().shape;
    const int64_t* strides = dims + rank();
    const size_t last = rank() - 1;
    const auto* base = static_cast<const std::byte*>(raw().data);
    std::array<int64_t, kMaxDepth> index{};
    int64_t row = 0;
    for (const std::byte* end = out + num_bytes(); out != end; out += dims[last] * kSize) {
      if (strides[last] == 1) {
        std::memcpy(out, base + (row * kSize), static_cast<size_t>(dims[last] * kSize));
      } else {
        for (int64_t i = 0; i < dims[last]; ++i) {
          std::memcpy(out + (i * kSize), base + ((row + (i * strides[last])) * kSize), kSize);
        }
      }
      for (size_t axis = last; axis-- > 0;) {
        row += strides[axis];
        if (++index[axis] < dims[axis]) break;
        row -= strides[axis] * std::exchange(index[axis], 0);
      }
    }
  }
};

inline Tensor Value::AsTensor() const& { return Value(*this).AsTensor(); }

inline Tensor Value::AsTensor() && {
  Expect(Kind::kTensor);
  return Tensor(std::move(*this));
}

}  // namespace daglane
