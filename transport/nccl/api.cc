#include "transport/nccl/api.h"

#include "absl/strings/str_format.h"
#include "transport/cuda/device.h"

namespace daglane::nccl {
namespace {

// That of PyTorch 2.1, the first for CUDA 12. It has the non-blocking communicators that this
// needs.
constexpr int kOldestVersion = NCCL_VERSION(2, 18, 0);

absl::StatusOr<Api> FindFunctions(const cuda::LibraryFolders& folders) {
  ASSIGN_OR_RETURN(const cuda::Library library, cuda::Library::Load({"libnccl.so.2"}, folders));
  decltype(&ncclGetVersion) get_version = nullptr;
  RETURN_IF_ERROR(library.Find("ncclGetVersion", get_version));
  int code = 0;
  get_version(&code);
  Api api{.version = absl::StrFormat("%d.%d.%d", code / 10'000, code / 100 % 100, code % 100),
          .path = library.path()};
  if (code < kOldestVersion) return absl::UnavailableError(api.path + " is older than 2.18");
  RETURN_IF_ERROR(library.Find("ncclGetErrorString", api.get_error_string));
  RETURN_IF_ERROR(library.Find("ncclGetLastError", api.get_last_error));
  RETURN_IF_ERROR(library.Find("ncclGetUniqueId", api.get_unique_id));
  RETURN_IF_ERROR(library.Find("ncclCommInitRankConfig", api.comm_init_rank_config));
  RETURN_IF_ERROR(library.Find("ncclCommGetAsyncError", api.comm_get_async_error));
  RETURN_IF_ERROR(library.Find("ncclCommAbort", api.comm_abort));
  RETURN_IF_ERROR(library.Find("ncclGroupStart", api.group_start));
  RETURN_IF_ERROR(library.Find("ncclGroupEnd", api.group_end));
  RETURN_IF_ERROR(library.Find("ncclSend", api.send));
  RETURN_IF_ERROR(library.Find("ncclRecv", api.recv));
  RETURN_IF_ERROR(library.Find("ncclAllReduce", api.all_reduce));
  RETURN_IF_ERROR(library.Find("ncclReduceScatter", api.reduce_scatter));
  RETURN_IF_ERROR(library.Find("ncclAllGather", api.all_gather));
  RETURN_IF_ERROR(library.Find("ncclBroadcast", api.broadcast));
  return api;
}

}  // namespace

absl::StatusOr<Api> Api::Load(const cuda::LibraryFolders& folders) {
  absl::StatusOr<Api> api = FindFunctions(folders);
  if (api.ok()) return api;
  return absl::UnavailableError(absl::StrCat(
      api.status().message(), ". Install PyTorch for CUDA, or the package nvidia-nccl-cu",
      cuda::DriverMajorVersion(),
      ", for the actor's Python. Or put libnccl.so.2 on the daemon's LD_LIBRARY_PATH."));
}

}  // namespace daglane::nccl
