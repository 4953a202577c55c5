// NCCL cuts and joins buffers only along their first dimension, so others are repacked on the way.
#include "transport/nccl/rank.h"

namespace daglane::nccl {
namespace {

using cuda::TheDevice;

ncclDataType_t TypeOf(DType dtype) {
  // clang-format off
  switch (dtype) {
    case DType::kInt8: return ncclInt8;
    case DType::kInt32: return ncclInt32;
    case DType::kUInt32: return ncclUint32;
    case DType::kInt64: return ncclInt64;
    case DType::kUInt64: return ncclUint64;
    case DType::kFloat16: return ncclFloat16;
    case DType::kBFloat16: return ncclBfloat16;
    case DType::kFloat32: return ncclFloat32;
    case DType::kFloat64: return ncclFloat64;
    default: return ncclUint8;
  }
  // clang-format on
}

ncclRedOp_t OpOf(Reduction reduce) {
  constexpr std::array kOps = {ncclSum, ncclProd, ncclMin, ncclMax, ncclAvg};
  return kOps.at(static_cast<size_t>(reduce));
}

enum class Way { kPack, kUnpack };

// Copies between a tensor and a buffer in which its blocks lie one after another.
absl::Status Repack(Way way, CUdeviceptr tensor, const Blocks& blocks, CUdeviceptr packed) {
  for (size_t block = 0; block < blocks.pitch / blocks.run; ++block) {
    cuda::Runs from{tensor + (block * blocks.run), blocks.pitch};
    cuda::Runs to{packed + (block * blocks.bytes()), blocks.run};
    if (way == Way::kUnpack) std::swap(from, to);
    RETURN_IF_ERROR(cuda::CopyRuns(to, from, blocks.run, blocks.count));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Rank::RunOut(const Collective& collective, const Tensor& in, const Tensor& out) {
  // The other ranks have gone ahead, so any failure leaves them out of step.
  const absl::Status ran = RunAndWait(collective, in, out);
  return ran.ok() ? ran : Fail(ran);
}

absl::Status Rank::RunAndWait(const Collective& collective, const Tensor& in, const Tensor& out) {
  CUstream compute = TheDevice().compute;
  const Blocks from = collective.InputBlocks(in);
  const Blocks to = collective.OutputBlocks(out);
  CUdeviceptr source = cuda::AddressOf(in.raw().data);
  CUdeviceptr target = cuda::AddressOf(out.raw().data);
  cuda::Buffer packed_in;
  cuda::Buffer packed_out;
  if (from.count > 1) {
    ASSIGN_OR_RETURN(packed_in, cuda::Buffer::Allocate(in.num_bytes(), compute));
    RETURN_IF_ERROR(
        Repack(Way::kPack, std::exchange(source, packed_in.address()), from, packed_in.address()));
  }
  if (to.count > 1) {
    ASSIGN_OR_RETURN(packed_out, cuda::Buffer::Allocate(out.num_bytes(), compute));
    target = packed_out.address();
  }
  const bool permutes = collective.op == CollectiveOp::kPermute;
  if (permutes && collective.sources[rank_] == Collective::kNobody) {
    RETURN_IF_ERROR(CUDA_CALL(cuMemsetD8Async, target, 0, to.bytes(), compute));
  } else if ((permutes || collective.op == CollectiveOp::kAllToAll) &&
             collective.Flows(rank_, rank_)) {
    const size_t own = permutes ? 0 : rank_ * to.bytes();
    RETURN_IF_ERROR(CUDA_CALL(cuMemcpyDtoDAsync, target + own, source + own, to.bytes(), compute));
  }
  RETURN_IF_ERROR(cuda::Follow(TheDevice().transfer, compute));
  RETURN_IF_ERROR(
      Complete([&] { return Post(collective, in.dtype(), source, target, from.bytes()); }));
  ASSIGN_OR_RETURN(const cuda::Event end, cuda::EndOf(TheDevice().transfer));
  // If a peer dies, the graph's end aborts the communicator, which ends this wait.
  RETURN_IF_ERROR(end.Wait());
  RETURN_IF_ERROR(CheckNow());
  return to.count > 1 ? Repack(Way::kUnpack, cuda::AddressOf(out.raw().data), to, target)
                      : absl::OkStatus();
}

ncclResult_t Rank::Post(const Collective& collective, DType dtype, CUdeviceptr in, CUdeviceptr out,
                        size_t bytes) const {
  CUstream stream = TheDevice().transfer;
  const void* from = cuda::PointerTo(in);
  void* to = cuda::PointerTo(out);
  if (collective.reduces()) {
    const auto reduce = collective.splits() ? api_.reduce_scatter : api_.all_reduce;
    return reduce(from, to, bytes / SizeOf(dtype), TypeOf(dtype), OpOf(collective.reduce),
                  communicator_, stream);
  }
  if (collective.op == CollectiveOp::kAllGather)
    return api_.all_gather(from, to, bytes, ncclUint8, communicator_, stream);
  if (collective.op == CollectiveOp::kBroadcast)
    return api_.broadcast(from, to, bytes, ncclUint8, collective.root, communicator_, stream);
  return Grouped([&] {
    ncclResult_t result = ncclSuccess;
    for (int peer = 0; peer < size_; ++peer) {
      if (peer == rank_) continue;
      const size_t offset = collective.splits() ? peer * bytes : 0;
      if (IsUnderWay(result) && collective.Flows(rank_, peer))
        result = Post(Direction::kSend, peer, in + offset, bytes);
      if (IsUnderWay(result) && collective.Flows(peer, rank_))
        result = Post(Direction::kReceive, peer, out + offset, bytes);
    }
    return result;
  });
}

}  // namespace daglane::nccl
