#include "transport/cuda/memory.h"

#include <algorithm>
#include <limits>

#include "core/base/text.h"

namespace daglane::cuda {
namespace {

constexpr size_t kAlignment = 256;

size_t OffsetAfter(size_t end) { return (end + kAlignment - 1) / kAlignment * kAlignment; }

}  // namespace

absl::StatusOr<Buffer> Buffer::Allocate(size_t bytes, CUstream stream) {
  Buffer buffer;
  buffer.size_ = std::max<size_t>(bytes, 1);
  const absl::Status allocated =
      CUDA_CALL(cuMemAllocFromPoolAsync, &buffer.address_, buffer.size_, TheDevice().pool, stream);
  if (!allocated.ok()) return Within("cannot allocate " + FormatBytes(bytes), allocated);
  return buffer;
}

void Buffer::FreeOn(CUstream stream) {
  if (address_ != 0) CUDA_CALL(cuMemFreeAsync, std::exchange(address_, 0), stream).IgnoreError();
}

Tensor TensorAt(CUdeviceptr address, DType dtype, Dims shape, daglane_object* keeper,
                bool read_only) {
  Tensor tensor = Tensor::View(PointerTo(address), dtype, shape, {},
                               Value::Adopt({.owner = detail::Retain(keeper)}));
  tensor.raw().owner->flags = read_only ? DAGLANE_OBJECT_READ_ONLY : 0;
  tensor.mutable_raw()->residence = DAGLANE_ON_GPU;
  return tensor;
}

Tensor TensorIn(Buffer buffer, DType dtype, Dims shape) {
  const auto keeper = Pooled<Buffer>::Make(std::move(buffer));
  return TensorAt(keeper->address(), dtype, shape, keeper.object());
}

absl::StatusOr<Tensor> AllocateTensor(DType dtype, Dims shape) {
  ASSIGN_OR_RETURN(Buffer buffer,
                   Buffer::Allocate(TensorBytes(dtype, shape).value(), TheDevice().compute));
  return TensorIn(std::move(buffer), dtype, shape);
}

daglane_object* KeeperOfSoleWritable(std::span<const Tensor> tensors) {
  daglane_object* owner = tensors[0].raw().owner;
  if (tensors.size() != 1 || detail::HasFlag(owner, DAGLANE_OBJECT_READ_ONLY)) return nullptr;
  return detail::Payload<Value>(owner)->raw().owner;
}

bool FreezeIfHeld(const Tensor& tensor) {
  daglane_object* owner = tensor.raw().owner;
  if (detail::IsUnique(owner)) return false;
  __atomic_fetch_or(&owner->flags, DAGLANE_OBJECT_READ_ONLY, __ATOMIC_RELAXED);
  return true;
}

size_t GrownSize(size_t size, size_t needed) { return std::max(needed, size + (size / 2)); }

size_t PackedSize(std::span<const Tensor> tensors) {
  size_t end = 0;
  for (const Tensor& tensor : tensors) end = OffsetAfter(end) + tensor.num_bytes();
  return end;
}

absl::StatusOr<size_t> PackedSize(std::span<const TensorDescription> descriptions) {
  size_t end = 0;
  for (const TensorDescription& description : descriptions) {
    end = OffsetAfter(end) + description.bytes;
    if (end > size_t{1} << 60) return absl::InternalError("a value's sizes arrived damaged");
  }
  return end;
}

absl::Status Pack(std::span<const Tensor> tensors, CUdeviceptr slot) {
  size_t offset = 0;
  for (const Tensor& tensor : tensors) {
    if (tensor.num_bytes() == 0) continue;
    RETURN_IF_ERROR(CUDA_CALL(cuMemcpyDtoDAsync, slot + offset, AddressOf(tensor.raw().data),
                              tensor.num_bytes(), TheDevice().compute));
    offset = OffsetAfter(offset + tensor.num_bytes());
  }
  return absl::OkStatus();
}

void Unpack(std::span<const TensorDescription> descriptions, CUdeviceptr slot,
            daglane_object* keeper, bool read_only, std::vector<Tensor>& tensors) {
  size_t offset = 0;
  for (const TensorDescription& each : descriptions) {
    // An empty tensor's offset may be past the slot's end.
    const CUdeviceptr address = each.bytes == 0 ? slot : slot + offset;
    tensors.push_back(TensorAt(address, each.dtype, each.shape, keeper, read_only));
    offset = OffsetAfter(offset + each.bytes);
  }
}

absl::Status CopyRuns(Runs to, Runs from, size_t bytes, size_t count) {
  // The driver's 2D copy takes no larger pitch. With one that large there are few runs, so each is
  // copied on its own.
  constexpr size_t kLargestPitch = std::numeric_limits<int32_t>::max();
  if (count == 1 || std::max(to.pitch, from.pitch) > kLargestPitch) {
    for (size_t run = 0; run < count; ++run) {
      RETURN_IF_ERROR(CUDA_CALL(cuMemcpyDtoDAsync, to.start + (run * to.pitch),
                                from.start + (run * from.pitch), bytes, TheDevice().compute));
    }
    return absl::OkStatus();
  }
  const CUDA_MEMCPY2D copy{.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                           .srcDevice = from.start,
                           .srcPitch = from.pitch,
                           .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                           .dstDevice = to.start,
                           .dstPitch = to.pitch,
                           .WidthInBytes = bytes,
                           .Height = count};
  if (CUDA_CALL(cuMemcpy2DAsync, &copy, TheDevice().compute).ok()) return absl::OkStatus();
  // That may refuse a pitch that cuMemAllocPitch did not choose. This takes any. It runs on the
  // default stream, which is the compute stream, and within a GPU the host does not wait for it.
  return CUDA_CALL(cuMemcpy2DUnaligned, &copy);
}

}  // namespace daglane::cuda
