// libdaglane_cuda.so: everything that needs CUDA, behind one interface.
#include <mutex>

#include "transport/cuda/memory.h"
#include "transport/cuda/stager.h"
#include "transport/cuda_ipc/channel.h"
#include "transport/nccl/rank.h"
#include "worker/gpu/backend.h"
#include "worker/ops/cuda/launcher.h"

namespace daglane::worker {
namespace {

decltype(&daglane_allocate) allocate_object = nullptr;
decltype(&daglane_free) free_object = nullptr;

class CudaBackend final : public GpuBackend {
 public:
  CudaBackend(cuda::Stager stager, const GpuRequest& request)
      : stager_(std::move(stager)),
        library_folders_(request.library_folders),
        launcher_(library_folders_) {}

  int ordinal() const override { return cuda::TheDevice().ordinal; }
  void* stream() const override { return cuda::TheDevice().compute; }

  absl::StatusOr<Tensor> Allocate(DType dtype, Dims shape) override {
    return cuda::AllocateTensor(dtype, shape);
  }

  absl::StatusOr<Tensor> CopyToGpu(const Tensor& from) override {
    if (!from.on_gpu()) {
      const std::scoped_lock lock(stager_mutex_);
      return stager_.Upload(from);
    }
    ASSIGN_OR_RETURN(Tensor copy, Allocate(from.dtype(), from.shape()));
    RETURN_IF_ERROR(Overwrite(copy, from));
    return copy;
  }

  absl::Status Overwrite(const Tensor& out, const Tensor& from) override {
    return cuda::Pack({&from, 1}, cuda::AddressOf(out.raw().data));
  }

  absl::Status CopyBlock(const Tensor& from, const Blocks& blocks, int index,
                         const Tensor& out) override {
    return cuda::CopyRuns({cuda::AddressOf(out.raw().data), blocks.run},
                          {cuda::AddressOf(from.raw().data) + (index * blocks.run), blocks.pitch},
                          blocks.run, blocks.count);
  }

  absl::Status CopyToHost(const Tensor& from, void* out) override {
    const std::scoped_lock lock(stager_mutex_);
    return stager_.Download(from, out);
  }

  absl::Status Synchronize() override { return cuda::Drain(cuda::TheDevice().compute); }

  void Trim() override {
    // Memory counts as free only once the stream has got that far.
    if (Synchronize().ok()) CUDA_CALL(cuMemPoolTrimTo, cuda::TheDevice().pool, 0).IgnoreError();
  }

  absl::StatusOr<std::unique_ptr<TensorSender>> OpenIpcSender(Route route) override {
    return cuda_ipc::OpenSender(std::move(route));
  }

  absl::StatusOr<std::unique_ptr<TensorReceiver>> OpenIpcReceiver(Route route) override {
    return cuda_ipc::OpenReceiver(std::move(route));
  }

  absl::StatusOr<std::shared_ptr<Communicator>> MakeNcclRank(int rank, int size) override {
    if (!nccl_) {
      ASSIGN_OR_RETURN(nccl_, nccl::Api::Load(library_folders_));
    }
    return std::make_shared<nccl::Rank>(*nccl_, rank, size);
  }

  absl::Status RunKernel(Op op, std::span<const Tensor> in, std::optional<int64_t> dim,
                         DType common, const Tensor& out) override {
    return launcher_.Run(op, in, dim, common, out);
  }

  absl::Status Prepare(Op op) override { return launcher_.Prepare(op); }

 private:
  // A concurrent actor's methods copy from several threads.
  std::mutex stager_mutex_;
  cuda::Stager stager_;
  cuda::LibraryFolders library_folders_;
  Launcher launcher_;
  std::optional<nccl::Api> nccl_;
};

absl::StatusOr<GpuBackend*> Open(const GpuRequest& request) {
  allocate_object = request.allocate;
  free_object = request.free;
  RETURN_IF_ERROR(cuda::OpenDevice(request.uuid));
  ASSIGN_OR_RETURN(cuda::Stager stager, cuda::Stager::Create());
  return new CudaBackend(std::move(stager), request);
}

}  // namespace
}  // namespace daglane::worker

// The linker sends this library's own calls here; see BUILD.bazel.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" daglane_object* __wrap_daglane_allocate(uint64_t size) {
  return daglane::worker::allocate_object(size);
}
extern "C" void __wrap_daglane_free(daglane_object* object) {
  daglane::worker::free_object(object);
}
// NOLINTEND(bugprone-reserved-identifier)

void daglane_open_gpu(const daglane::worker::GpuRequest* request,
                      absl::StatusOr<daglane::worker::GpuBackend*>* backend) {
  *backend = daglane::worker::Open(*request);
}
