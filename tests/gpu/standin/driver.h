// What the parts of the stand-in for libcuda share.
#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "tests/gpu/standin/standin.h"

#define REQUIRE_CONTEXT() \
  if (const CUresult failure = ::daglane::standin::CheckContext()) return failure

// NOLINTNEXTLINE(readability-identifier-naming)
struct CUctx_st {
  CUdevice device;
  CUstream default_stream;
  // The error of a kernel that has faulted.
  std::atomic<CUresult> fault;
  std::mutex mutex;
  std::vector<CUstream> streams;
};

namespace daglane::standin {

CUcontext CurrentContext();
// Fails if there is no current context, or a kernel has faulted in it.
CUresult CheckContext();
CUstream NewStream(CUcontext context);
// Waits for the work so far of all of the current context's streams.
void SynchronizeContext();
int DriverVersion();

// `word` as it is, unless it is an address on the device.
uint64_t ToHostIfAddress(uint64_t word);

}  // namespace daglane::standin
