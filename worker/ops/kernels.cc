#include "worker/ops/kernels.h"

#include <algorithm>
#include <array>

#include "core/base/status.h"
#include "core/ops/elementwise_reduce.h"
#include "core/value/convert.h"

namespace daglane::worker {
namespace {

absl::Status RunKernel(Op op, std::span<const Tensor> in, std::optional<int64_t> dim,
                       const Tensor& out) {
  switch (op) {
    case Op::kLinear:
      return Linear(in[0], in[1], in.size() == 3 ? &in[2] : nullptr, out);
    case Op::kSoftmax:
      Softmax(in[0], dim.value_or(-1), out);
      break;
    case Op::kArgmax:
      Argmax(in[0], dim, out);
      break;
    case Op::kAdd:
    case Op::kSub:
    case Op::kMul:
      Arithmetic(op, in[0], in[1], out);
      break;
    case Op::kRelu:
    case Op::kGelu:
      Activation(op, in[0], out);
      break;
    case Op::kIdentity:
      return absl::InternalError("identity has no kernel");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status RunOnCpu(Op op, std::span<const Tensor> in, std::optional<int64_t> dim, DType common,
                      const Tensor& out) {
  if (op == Op::kIdentity) {
    ConvertInto(in[0], out);
    return absl::OkStatus();
  }
  std::array<Tensor, kMaxOpArgs> converted;
  const DType wide = WideType(common);
  if (std::ranges::count(in, wide, &Tensor::dtype) != std::ssize(in)) {
    std::ranges::transform(in, converted.begin(),
                           [&](const Tensor& x) { return Convert(x, wide); });
    in = std::span(converted).first(in.size());
  }
  if (WideType(out.dtype()) == out.dtype()) return RunKernel(op, in, dim, out);
  const Tensor result = Tensor::Empty(WideType(out.dtype()), out.shape());
  RETURN_IF_ERROR(RunKernel(op, in, dim, result));
  ConvertInto(result, out);
  return absl::OkStatus();
}

}  // namespace daglane::worker
