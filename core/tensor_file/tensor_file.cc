#include "core/tensor_file/tensor_file.h"

#include <algorithm>
#include <bit>
#include <new>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/tensor_file/npy.h"
#include "core/tensor_file/safetensors.h"
#include "core/value/convert.h"
#include "core/value/element_types.h"

namespace daglane {
namespace {

static_assert(std::endian::native == std::endian::little);

absl::StatusOr<StoredTensor> ReadHeader(const InputFile& file, const std::string& path,
                                        std::string_view key) {
  const bool npy = path.ends_with(".npy") || file.ReadAt(0, 6).value_or("") == kNpyMagic;
  if (npy && !key.empty()) return BadArgument("a .npy file has one tensor, and takes no key");
  ASSIGN_OR_RETURN(StoredTensor stored,
                   npy ? ReadNpyHeader(file) : ReadSafetensorsHeader(file, key));
  const std::optional<size_t> bytes = TensorBytes(stored.dtype, stored.shape);
  if (!bytes) return BadArgument("its shape ", FormatShape(stored.shape), " is impossible");
  if (stored.offset > file.size() || *bytes > file.size() - stored.offset) {
    return BadArgument("it is cut short: ", Name(stored.dtype), FormatShape(stored.shape),
                       " needs ", *bytes, " bytes from byte ", stored.offset,
                       ", but the file has only ", file.size());
  }
  return stored;
}

void SwapBytes(DType dtype, std::span<std::byte> bytes) {
  const size_t width = SizeOf(dtype) / (CategoryOf(dtype) == Category::kComplex ? 2 : 1);
  for (size_t at = 0; at < bytes.size(); at += width)
    std::ranges::reverse(bytes.subspan(at, width));
}

Tensor FromColumnMajor(const Tensor& stored) {
  Shape strides;
  int64_t stride = 1;
  for (const int64_t size : stored.shape()) strides.push_back(std::exchange(stride, stride * size));
  return Tensor::View(stored.raw().data, stored.dtype(), stored.shape(), strides).Clone();
}

absl::StatusOr<ValueType> Inspect(const std::string& path, std::string_view key) {
  ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path));
  ASSIGN_OR_RETURN(const StoredTensor stored, ReadHeader(file, path, key));
  return ValueType{stored.dtype, stored.shape};
}

absl::StatusOr<Tensor> Load(const std::string& path, std::string_view key,
                            std::span<const Cut> cuts) try {
  ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path));
  ASSIGN_OR_RETURN(const StoredTensor stored, ReadHeader(file, path, key));
  // Read rather than mapped, so that replacing the file later cannot crash a running graph.
  ASSIGN_OR_RETURN(const Region region, Region::Of(stored.dtype, stored.shape,
                                                   stored.column_major ? cuts.first(0) : cuts));
  Tensor tensor = Tensor::Empty(stored.dtype, region.shape());
  auto read = [&](size_t offset, std::byte* out, size_t bytes) {
    return file.ReadAt(stored.offset + offset, out, bytes);
  };
  RETURN_IF_ERROR(region.Gather(read, tensor));
  if (stored.big_endian) SwapBytes(stored.dtype, tensor.mutable_data<std::byte>());
  if (stored.column_major) return CutTensor(FromColumnMajor(tensor), cuts);
  return tensor;
} catch (const std::bad_alloc&) {
  return absl::ResourceExhaustedError("it does not fit in memory");
}

template <class T>
absl::StatusOr<T> NamingFile(const std::string& path, absl::StatusOr<T> result) {
  if (result.ok()) return result;
  return Within(Printable(path), result.status());
}

}  // namespace

absl::StatusOr<ValueType> InspectTensorFile(const std::string& path, std::string_view key) {
  return NamingFile(path, Inspect(path, key));
}

absl::StatusOr<Tensor> LoadTensorFile(const std::string& path, std::string_view key,
                                      std::span<const Cut> cuts) {
  return NamingFile(path, Load(path, key, cuts));
}

absl::Status SaveNpy(const std::string& path, Tensor tensor) {
  if (!MakeNpyHeader(tensor.dtype(), {}).ok()) tensor = Convert(tensor, DType::kFloat32);
  ASSIGN_OR_RETURN(const std::string header, MakeNpyHeader(tensor.dtype(), tensor.shape()));
  return WriteFile(path, header, {static_cast<const char*>(tensor.raw().data), tensor.num_bytes()});
}

}  // namespace daglane
