// NCCL's functions, in whichever copy of the library this process uses.
#pragma once

#include <nccl.h>

#include <string>

#include "transport/cuda/library.h"

namespace daglane::nccl {

struct Api {
  // Its error says what to install.
  static absl::StatusOr<Api> Load(const cuda::LibraryFolders& folders);

  // Such as "2.28.9".
  std::string version;
  std::string path;

  decltype(&ncclGetErrorString) get_error_string;
  decltype(&ncclGetLastError) get_last_error;
  decltype(&ncclGetUniqueId) get_unique_id;
  decltype(&ncclCommInitRankConfig) comm_init_rank_config;
  decltype(&ncclCommGetAsyncError) comm_get_async_error;
  decltype(&ncclCommAbort) comm_abort;
  decltype(&ncclGroupStart) group_start;
  decltype(&ncclGroupEnd) group_end;
  decltype(&ncclSend) send;
  decltype(&ncclRecv) recv;
  decltype(&ncclAllReduce) all_reduce;
  decltype(&ncclReduceScatter) reduce_scatter;
  decltype(&ncclAllGather) all_gather;
  decltype(&ncclBroadcast) broadcast;
};

}  // namespace daglane::nccl
