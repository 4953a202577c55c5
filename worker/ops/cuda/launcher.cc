#include "worker/ops/cuda/launcher.h"

#include <algorithm>
#include <cmath>

#include "core/value/element_types.h"
#include "transport/cuda/memory.h"
#include "worker/ops/loops.h"

// kernels.cu, compiled for each kind of GPU.
extern "C" const unsigned long long daglane_kernels[];

namespace daglane::worker {
namespace {

using kernels::Domain;
using kernels::Function;

kernels::Elements ElementsIn(const Tensor& tensor) { return {tensor.raw().data, tensor.dtype()}; }

// As on the processor, bools and narrow floats go through float32.
Domain DomainOf(DType dtype) {
  if (CategoryOf(dtype) == Category::kComplex) return Domain::kComplex;
  if (CategoryOf(dtype) == Category::kInteger)
    return dtype == DType::kUInt64 ? Domain::kUnsigned : Domain::kSigned;
  return dtype == DType::kFloat64 ? Domain::kDouble : Domain::kFloat;
}

template <class Arguments>
absl::Status Launch(CUfunction kernel, int64_t count, Arguments arguments) {
  constexpr int64_t kThreads = 256;
  constexpr int64_t kMostBlocks = 1 << 16;
  const auto blocks =
      static_cast<unsigned>(std::min((count + kThreads - 1) / kThreads, kMostBlocks));
  void* parameters = &arguments;
  return CUDA_CALL(cuLaunchKernel, kernel, blocks, 1, 1, kThreads, 1, 1, 0,
                   cuda::TheDevice().compute, &parameters, nullptr);
}

}  // namespace

absl::Status Launcher::Prepare(Op op) {
  if (normalise_ == nullptr) {
    if (constexpr int kNeeded = CUDA_VERSION / 1000; cuda::DriverMajorVersion() < kNeeded) {
      return absl::UnavailableError(absl::StrCat(
          "built-in ops on a GPU need a driver for CUDA ", kNeeded, ", but this one is for CUDA ",
          cuda::DriverMajorVersion(), ". Install a newer one, or use an actor with no GPU."));
    }
    CUmodule module = nullptr;
    RETURN_IF_ERROR(CUDA_CALL(cuModuleLoadData, &module, daglane_kernels));
    RETURN_IF_ERROR(CUDA_CALL(cuModuleGetFunction, &map_elements_, module, "MapElements"));
    RETURN_IF_ERROR(CUDA_CALL(cuModuleGetFunction, &scan_parts_, module, "ScanParts"));
    RETURN_IF_ERROR(CUDA_CALL(cuModuleGetFunction, &merge_parts_, module, "MergeParts"));
    RETURN_IF_ERROR(CUDA_CALL(cuModuleGetFunction, &normalise_, module, "Normalise"));
  }
  if (op == Op::kLinear && !blas_) {
    ASSIGN_OR_RETURN(blas_, CudaBlas::Load(library_folders_));
  }
  return absl::OkStatus();
}

absl::Status Launcher::Run(Op op, std::span<const Tensor> in, std::optional<int64_t> dim,
                           DType common, const Tensor& out) const {
  auto map = [&](Function function) { return Map(function, in.front(), in.back(), common, out); };
  // clang-format off
  switch (op) {
    case Op::kIdentity: return map(Function::kCopy);
    case Op::kAdd: return map(Function::kAdd);
    case Op::kSub: return map(Function::kSub);
    case Op::kMul: return map(Function::kMul);
    case Op::kRelu: return map(Function::kRelu);
    case Op::kGelu: return map(Function::kGelu);
    case Op::kSoftmax: return Reduce(/*softmax=*/true, in[0], dim.value_or(-1), common, out);
    case Op::kArgmax: return Reduce(/*softmax=*/false, in[0], dim, common, out);
    case Op::kLinear: return Linear(in, common, out);
  }
  // clang-format on
  __builtin_unreachable();
}

absl::Status Launcher::Map(Function function, const Tensor& a, const Tensor& b, DType common,
                           const Tensor& out) const {
  const Loops loops = PlanLoops(a.shape(), b.shape(), out.shape());
  if (loops.size() > kernels::kMaxLoops)
    return BadArgument("the shapes broadcast in too many ways");
  kernels::MapArguments arguments{function,
                                  DomainOf(common),
                                  ElementsIn(a),
                                  ElementsIn(b),
                                  ElementsIn(out),
                                  static_cast<int64_t>(out.num_elements()),
                                  static_cast<int>(loops.size())};
  for (size_t i = 0; i < loops.size(); ++i)
    arguments.loops[i] = {loops[i].count, loops[i].a_stride, loops[i].b_stride};
  return Launch(map_elements_, arguments.count, arguments);
}

absl::Status Launcher::Reduce(bool softmax, const Tensor& x, std::optional<int64_t> dim,
                              DType common, const Tensor& out) const {
  const Lanes lanes(x, dim);
  // This balances the two serial loops: over a part, and over the parts.
  const auto parts = static_cast<int64_t>(std::sqrt(lanes.length));
  const auto count = static_cast<int64_t>(lanes.count);
  ASSIGN_OR_RETURN(
      const cuda::Buffer summaries,
      cuda::Buffer::Allocate(count * parts * sizeof(kernels::Summary), cuda::TheDevice().compute));
  const kernels::LaneArguments arguments{
      softmax,
      DomainOf(common),
      ElementsIn(x),
      ElementsIn(out),
      count,
      static_cast<int64_t>(lanes.length),
      static_cast<int64_t>(lanes.stride),
      parts,
      static_cast<kernels::Summary*>(cuda::PointerTo(summaries.address()))};
  RETURN_IF_ERROR(Launch(scan_parts_, count * parts, arguments));
  RETURN_IF_ERROR(Launch(merge_parts_, count, arguments));
  return softmax ? Launch(normalise_, count * arguments.length, arguments) : absl::OkStatus();
}

absl::Status Launcher::Linear(std::span<const Tensor> in, DType common, const Tensor& out) const {
  // cuBLAS has no float8 here.
  if (SizeOf(out.dtype()) == 1) {
    ASSIGN_OR_RETURN(const Tensor wide, cuda::AllocateTensor(DType::kFloat32, out.shape()));
    RETURN_IF_ERROR(Linear(in, common, wide));
    return Map(Function::kCopy, wide, wide, wide.dtype(), out);
  }
  const bool biased = in.size() == 3;
  if (biased) RETURN_IF_ERROR(Map(Function::kCopy, in[2], in[2], out.dtype(), out));
  if (in[0].num_elements() == 0) {
    if (biased) return absl::OkStatus();
    return CUDA_CALL(cuMemsetD8Async, cuda::AddressOf(out.raw().data), 0, out.num_bytes(),
                     cuda::TheDevice().compute);
  }
  // It can multiply float16 into float32.
  const DType operands = common == DType::kFloat16 ? common : out.dtype();
  ASSIGN_OR_RETURN(const Tensor x, Convert(in[0], operands));
  ASSIGN_OR_RETURN(const Tensor weight, Convert(in[1], operands));
  return blas_->Multiply(x, weight, out, biased);
}

absl::StatusOr<Tensor> Launcher::Convert(const Tensor& tensor, DType dtype) const {
  if (tensor.dtype() == dtype) return tensor;
  ASSIGN_OR_RETURN(Tensor converted, cuda::AllocateTensor(dtype, tensor.shape()));
  RETURN_IF_ERROR(Map(Function::kCopy, tensor, tensor, dtype, converted));
  return converted;
}

}  // namespace daglane::worker
