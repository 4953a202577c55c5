#include "worker/ops/cuda/blas.h"

#include "transport/cuda/device.h"

namespace daglane::worker {
namespace {

absl::Status Check(cublasStatus_t status, std::string_view function) {
  if (status == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
  return absl::InternalError(absl::StrCat(function, " failed with cuBLAS status ", status));
}

cudaDataType TypeOf(DType dtype) {
  if (dtype == DType::kFloat16) return CUDA_R_16F;
  if (dtype == DType::kBFloat16) return CUDA_R_16BF;
  return dtype == DType::kFloat32 ? CUDA_R_32F : CUDA_R_64F;
}

}  // namespace

absl::StatusOr<CudaBlas> CudaBlas::Load(const cuda::LibraryFolders& folders) {
  const absl::StatusOr<cuda::Library> library =
      cuda::Library::Load({"libcublas.so.13", "libcublas.so.12"}, folders);
  if (!library.ok()) {
    return absl::UnavailableError(absl::StrCat(
        "linear on a GPU needs cuBLAS 12 or 13: ", library.status().message(),
        ". Install PyTorch for CUDA, or the package nvidia-cublas, for the actor's Python. Or put "
        "the library on the daemon's LD_LIBRARY_PATH."));
  }
  CudaBlas blas;
  decltype(&cublasCreate) create = nullptr;
  RETURN_IF_ERROR(library->Find("cublasCreate_v2", create));
  RETURN_IF_ERROR(library->Find("cublasGemmEx_64", blas.gemm_));
  // A new handle works on the default stream, which is the compute stream.
  const cuda::InContext in_context;
  RETURN_IF_ERROR(Check(create(&blas.handle_), "cublasCreate"));
  return blas;
}

absl::Status CudaBlas::Multiply(const Tensor& x, const Tensor& weight, const Tensor& out,
                                bool accumulate) const {
  const int64_t columns = weight.shape()[0];
  const int64_t inner = weight.shape()[1];
  const int64_t rows = static_cast<int64_t>(out.num_elements()) / columns;
  const cudaDataType type = TypeOf(x.dtype());
  auto gemm = [&]<class Scalar>(Scalar one, cublasComputeType_t precision) {
    const Scalar keep = accumulate ? one : 0;
    const cuda::InContext in_context;
    // cuBLAS is column-major, so it sees each of these transposed.
    return Check(
        gemm_(handle_, CUBLAS_OP_T, CUBLAS_OP_N, columns, rows, inner, &one, weight.raw().data,
              type, inner, x.raw().data, type, inner, &keep, out.raw().data, TypeOf(out.dtype()),
              columns, precision, CUBLAS_GEMM_DEFAULT),
        "cublasGemmEx");
  };
  return type == CUDA_R_64F ? gemm(1.0, CUBLAS_COMPUTE_64F) : gemm(1.0F, CUBLAS_COMPUTE_32F);
}

}  // namespace daglane::worker
