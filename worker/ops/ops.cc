#include "worker/ops/ops.h"

#include <algorithm>
#include <array>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/ops/shape_inference.h"
#include "core/value/convert.h"
#include "core/value/error_value.h"
#include "core/value/python_type_tag.h"
#include "worker/ops/kernels.h"

namespace daglane::worker {
namespace {

absl::StatusOr<ValueType> TypeOperand(Value& operand, size_t position) {
  if (operand.kind() == Value::Kind::kList) {
    absl::StatusOr<Tensor> tensor = TensorFromNumbers(operand, std::nullopt);
    if (!tensor.ok()) return Within(ItemPath("args", position), tensor.status());
    operand = *std::move(tensor);
  }
  ValueType type = ValueType::Of(operand);
  if (type.dtype) return type;
  return BadArgument(ItemPath("args", position), " is ", DescribeValue(operand),
                     ", not a tensor or a number");
}

absl::Status RunOnGpu(GpuBackend& gpu, Op op, std::span<Tensor> in, std::optional<int64_t> dim,
                      DType common, const Tensor& out) {
  for (Tensor& operand : in) {
    if (operand.on_gpu()) continue;
    ASSIGN_OR_RETURN(operand, gpu.CopyToGpu(operand));
  }
  if (op == Op::kIdentity) RETURN_IF_ERROR(gpu.Prepare(op));
  return gpu.RunKernel(op, in, dim, common, out);
}

absl::StatusOr<Value> Apply(Op op, OpSettings settings, GpuBackend* gpu, const daglane_call& call) {
  const std::span args(reinterpret_cast<Value*>(call.args), call.num_positional);
  const std::optional<int64_t> dim = settings.dim;
  if (op == Op::kIdentity && !settings.result_dtype) return std::move(args[0]);

  std::array<ValueType, kMaxOpArgs> types;
  for (size_t i = 0; i < args.size(); ++i) {
    ASSIGN_OR_RETURN(types[i], TypeOperand(args[i], i));
  }
  ASSIGN_OR_RETURN(const ValueType type, ResultType(op, std::span(types).first(args.size()), dim));
  // Every argument's type is complete, so the result's is.
  const DType natural = type.dtype.value_or(DType{});
  const DType dtype = settings.result_dtype.value_or(natural);
  const Dims shape = type.shape ? Dims(*type.shape) : Dims();
  const DType common = op == Op::kArgmax ? types[0].dtype.value_or(DType{}) : natural;

  const bool for_torch =
      std::ranges::any_of(args, [](const Value& arg) { return IsTorch(PythonTypeOf(arg)); });
  std::array<Tensor, kMaxOpArgs> storage;
  const std::span operands = std::span(storage).first(args.size());
  for (size_t i = 0; i < args.size(); ++i) {
    if (!args[i].is_tensor()) {
      ASSIGN_OR_RETURN(args[i], TensorFromNumbers(args[i], common));
    }
    operands[i] = std::move(args[i]).AsTensor();
  }
  // A conversion leaves a tensor where it is.
  const bool on_gpu = op == Op::kIdentity ? operands[0].on_gpu() : gpu != nullptr && !type.plain;
  const auto borrow = on_gpu ? call.gpu->borrow : call.borrow;
  Tensor result =
      detail::Checked(borrow(&call, 0, static_cast<uint8_t>(dtype), shape.data(), shape.size()))
          .AsTensor();
  if (result.num_elements() != 0 && settings.has_packed_weight) {
    if (std::ranges::count(operands, DType::kFloat32, &Tensor::dtype) != std::ssize(operands))
      return absl::InternalError("an argument is not of the dtype that was planned");
    RETURN_IF_ERROR(Linear(operands[0], operands[1], args.size() == 3 ? &operands[2] : nullptr,
                           result, /*is_packed=*/true));
  } else if (result.num_elements() != 0) {
    RETURN_IF_ERROR(on_gpu ? RunOnGpu(*gpu, op, operands, dim, common, result)
                           : RunOnCpu(op, operands, dim, common, result));
  }
  if (type.plain) return PlainNumber(result);
  return WithPythonType(std::move(result), for_torch ? PythonType::kTorch : PythonType::kPlain);
}

absl::StatusOr<Value> Slice(const Cut& cut, GpuBackend* gpu, const daglane_call& call) {
  const Tensor whole = reinterpret_cast<Value*>(call.args)->AsTensor();
  ASSIGN_OR_RETURN(const Region region, Region::Of(whole.dtype(), whole.shape(), {&cut, 1}));
  const auto borrow = whole.on_gpu() ? call.gpu->borrow : call.borrow;
  Tensor part = detail::Checked(borrow(&call, 0, whole.raw().dtype, region.shape().data(),
                                       region.shape().size()))
                    .AsTensor();
  if (!whole.on_gpu()) {
    region.Copy(whole, part);
  } else if (part.num_bytes() != 0) {
    RETURN_IF_ERROR(
        gpu->CopyBlock(whole, Blocks::Along(whole, cut.dim, cut.count), cut.index, part));
  }
  return WithPythonType(std::move(part),
                        IsTorch(PythonTypeOf(whole)) ? PythonType::kTorch : PythonType::kPlain);
}

template <class Body>
Method AsMethod(std::string_view name, Body body) {
  return [name, body](const daglane_call& call) {
    return CatchErrors([&] {
      absl::StatusOr<Value> result = body(call);
      if (result.ok()) return *std::move(result);
      return PackError({ErrorCode::kTaskFailed,
                        absl::StrCat("cannot apply ", name, ": ", result.status().message())});
    });
  };
}

}  // namespace

Method SliceOp(const Cut& cut, GpuBackend* gpu) {
  return AsMethod("slice", std::bind_front(Slice, cut, gpu));
}

absl::StatusOr<Method> BuiltInOp(std::string_view name, OpSettings settings, GpuBackend* gpu) {
  const OpSignature* signature = FindOp(name == "convert" ? "identity" : name);
  if (signature == nullptr) return BadArgument("there is no built-in op ", Quote(name), ".");
  if (gpu != nullptr && signature->op != Op::kIdentity) {
    RETURN_IF_ERROR(gpu->Prepare(signature->op));
  } else if (signature->op == Op::kLinear) {
    RETURN_IF_ERROR(LoadBlas());
  }
  return AsMethod(signature->name, std::bind_front(Apply, signature->op, settings, gpu));
}

}  // namespace daglane::worker
