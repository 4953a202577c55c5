#include "worker/program/collective_context.h"

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/convert.h"
#include "core/value/element_types.h"
#include "core/value/error_value.h"
#include "core/value/proto_codec.h"
#include "transport/collective/algorithms.h"
#include "transport/gpu_staging.h"

namespace daglane::worker {
namespace {

using group::BytesOf;
using group::Overlap;

// The input as the backends need it, if the collective can take it and fill `out`.
absl::StatusOr<Tensor> Prepare(const Collective& collective, const Value& input,
                               const Value& output, GpuBackend* gpu) {
  if (!input.is_tensor())
    return BadArgument("the input is ", DescribeValue(input), ", not a tensor");
  Tensor in = input.AsTensor();
  ASSIGN_OR_RETURN(const ValueType type, collective.ResultType(ValueType::Of(in)));
  if (!output.is_tensor())
    return BadArgument("the output must be a tensor that can be written in place");
  if (!type.Admits(output))
    return BadArgument("the output must be ", type.ToString(), ", but it is ",
                       DescribeValue(output));
  const Tensor out = output.AsTensor();
  if (!out.contiguous()) return BadArgument("the output must be contiguous");
  const bool in_place = BytesOf(in) == BytesOf(out) && (collective.op == CollectiveOp::kAllReduce ||
                                                        collective.op == CollectiveOp::kBroadcast);
  if (in.contiguous() && (in_place || !Overlap(in, out))) return in;
  return in.on_gpu() ? gpu->CopyToGpu(in) : in.Clone();
}

absl::Status Scale(GpuBackend& gpu, double scale, const Tensor& out) {
  const bool whole = CategoryOf(out.dtype()) == Category::kInteger;
  ASSIGN_OR_RETURN(
      const Tensor factor,
      gpu.CopyToGpu(whole ? Tensor::Of({static_cast<int64_t>(scale)}) : Tensor::Of({scale})));
  const Tensor flat = WithLocation(Tensor::View(out.raw().data, out.dtype(),
                                                {static_cast<int64_t>(out.num_elements())}),
                                   MemoryLocation::kGpu)
                          .AsTensor();
  return gpu.RunKernel(Op::kMul, std::array{flat, factor}, std::nullopt, out.dtype(), flat);
}

absl::Status RunStaged(group::Group& group, GpuBackend& gpu, const Collective& collective,
                       const Tensor& in, const Tensor& out) {
  auto on_host = [](const Tensor& tensor) {
    return tensor.on_gpu() ? Tensor::Empty(tensor.dtype(), tensor.shape()) : tensor;
  };
  const Tensor host_in = on_host(in);
  const Tensor host_out = on_host(out);
  if (in.on_gpu()) RETURN_IF_ERROR(gpu.CopyToHost(in, host_in.raw().data));
  RETURN_IF_ERROR(group.RunOut(collective, host_in, host_out));
  if (!out.on_gpu()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Tensor uploaded, gpu.CopyToGpu(host_out));
  return gpu.Overwrite(out, uploaded);
}

// What `body` returns, or the failure of what Value and Tensor threw at it.
template <class Body>
auto Catching(const Body& body) -> decltype(body()) try {
  return body();
} catch (const Error& error) {
  return BadArgument(error.what());
} catch (const std::bad_alloc&) {
  return absl::ResourceExhaustedError("out of memory");
}

Value Outcome(std::string_view op, const absl::Status& status) {
  return status.ok() ? Value()
                     : PackError({ErrorCode::kTaskFailed,
                                  absl::StrCat("cannot apply ", op, ": ", status.message())});
}

// Makes the argument a tensor, and borrows the result where that is.
absl::StatusOr<Value> BorrowResult(const Collective& collective, const daglane_call& call,
                                   Value& arg) {
  if (!arg.is_tensor()) {
    absl::StatusOr<Tensor> tensor = TensorFromNumbers(arg, std::nullopt);
    if (!tensor.ok())
      return BadArgument("the input is ", DescribeValue(arg), ", not a tensor or numbers");
    arg = *std::move(tensor);
  }
  ASSIGN_OR_RETURN(const ValueType type, collective.ResultType(ValueType::Of(arg)));
  const Dims shape = type.shape ? Dims(*type.shape) : Dims();
  const auto borrow = IsOnGpu(arg) ? call.gpu->borrow : call.borrow;
  return WithPythonType(
      detail::Checked(borrow(&call, 0, arg.raw().dtype, shape.data(), shape.size())),
      IsTorch(PythonTypeOf(arg)) ? PythonType::kTorch : PythonTypeOf(arg));
}

}  // namespace

absl::Status CollectiveContext::RunOut(const absl::StatusOr<Collective>& collective,
                                       const Value& in, const Value& out) const {
  const absl::StatusOr<Tensor> input =
      collective.ok() ? Catching([&] { return Prepare(*collective, in, out, gpu); })
                      : collective.status();
  if (!input.ok()) return group->Agree(input.status(), {}, /*offers_gpu=*/false).status();
  const Tensor output = out.AsTensor();
  const bool offers =
      is_supplied || (communicator != nullptr && input->on_gpu() && output.on_gpu() &&
                      collective->NcclLacks(output.dtype()).empty() &&
                      (collective->scale == 1 || gpu->Prepare(Op::kMul).ok()));
  ASSIGN_OR_RETURN(const bool uses_communicator, group->Agree(collective, *input, offers));
  if (output.num_bytes() == 0) return absl::OkStatus();
  if (uses_communicator) {
    const absl::Status ran = communicator->RunOut(*collective, *input, output);
    RETURN_IF_ERROR(ran.ok() ? group->Confirm() : group->peer_channels().Break(ran));
    return collective->scale == 1 ? absl::OkStatus() : Scale(*gpu, collective->scale, output);
  }
  if (!input->on_gpu() && !output.on_gpu()) return group->RunOut(*collective, *input, output);
  // The others are counting on this rank by now.
  const absl::Status staged =
      Catching([&] { return RunStaged(*group, *gpu, *collective, *input, output); });
  return staged.ok() ? staged : group->peer_channels().Break(staged);
}

Value CollectiveContext::RunOut(std::string_view op, const Value& attrs, const Value& in,
                                const Value& out) const {
  auto parse = [&]() -> absl::StatusOr<Collective> {
    const std::optional<CollectiveOp> known = FindCollective(op);
    if (!known) return BadArgument("there is no such collective");
    return Collective::Parse(*known, attrs, group->peer_channels().size());
  };
  return CatchErrors([&] { return Outcome(op, RunOut(Catching(parse), in, out)); });
}

absl::StatusOr<Method> CollectiveContext::AsMethod(CollectiveOp op, const v1::Value& attrs) const {
  ASSIGN_OR_RETURN(const Value settings, FromProto(attrs));
  ASSIGN_OR_RETURN(const Collective collective,
                   Collective::Parse(op, settings, group->peer_channels().size()));
  // Where the kernel cannot be loaded, the collective goes through host memory.
  if (communicator != nullptr && collective.scale != 1) gpu->Prepare(Op::kMul).IgnoreError();
  return [collectives = *this, collective](const daglane_call& call) {
    return CatchErrors([&] {
      Value& arg = *reinterpret_cast<Value*>(call.args);
      const bool plain = arg.kind() < Value::Kind::kString;
      absl::StatusOr<Value> result = Catching([&] { return BorrowResult(collective, call, arg); });
      const absl::Status status = result.ok() ? collectives.RunOut(collective, arg, *result)
                                              : collectives.RunOut(result.status(), {}, {});
      if (!status.ok()) return Outcome(collective.name(), status);
      return plain ? PlainNumber(result->AsTensor()) : *std::move(result);
    });
  };
}

}  // namespace daglane::worker
