#include "core/value/shard_slice.h"

#include <cstring>

#include "core/base/status.h"

namespace daglane {

absl::StatusOr<Region> Region::Of(DType dtype, Dims whole, std::span<const Cut> cuts) {
  Region region(dtype, whole);
  for (const auto& [dim, index, count] : cuts) {
    if (dim >= std::ssize(whole) || region.shape_[dim] % count != 0) {
      return BadArgument("dimension ", dim, " of ", FormatShape(region.shape_),
                         " does not divide among ", count, " actors");
    }
    region.shape_[dim] /= count;
    region.origin_[dim] += index * region.shape_[dim];
  }
  return region;
}

absl::Status Region::Gather(Reader read, const Tensor& out) const {
  // A run reaches outwards up to the first dimension that is cut, which it includes.
  size_t run = SizeOf(dtype_);
  size_t outer = shape_.size();
  while (outer > 0 && (outer == shape_.size() || shape_[outer] == whole_[outer]))
    run *= shape_[--outer];
  for (size_t done = 0; done < out.num_bytes(); done += run) {
    size_t offset = 0;
    size_t stride = SizeOf(dtype_);
    size_t position = done / run;
    for (size_t dim = shape_.size(); dim-- > 0; stride *= whole_[dim]) {
      offset += origin_[dim] * stride;
      if (dim >= outer) continue;
      offset += position % shape_[dim] * stride;
      position /= shape_[dim];
    }
    RETURN_IF_ERROR(read(offset, static_cast<std::byte*>(out.raw().data) + done, run));
  }
  return absl::OkStatus();
}

void Region::Copy(const Tensor& whole, const Tensor& out) const {
  auto read = [from = whole.data<std::byte>()](size_t offset, std::byte* to, size_t bytes) {
    std::memcpy(to, &from[offset], bytes);
    return absl::OkStatus();
  };
  Gather(read, out).IgnoreError();
}

absl::StatusOr<Tensor> CutTensor(Tensor whole, std::span<const Cut> cuts) {
  if (cuts.empty()) return whole;
  ASSIGN_OR_RETURN(const Region region, Region::Of(whole.dtype(), whole.shape(), cuts));
  Tensor part = Tensor::Empty(whole.dtype(), region.shape());
  region.Copy(whole, part);
  return part;
}

}  // namespace daglane
