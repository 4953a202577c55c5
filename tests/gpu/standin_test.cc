// The stand-ins refuse what they say they do. Each case runs in new processes.
#include <nccl.h>
#include <sys/wait.h>

#include <catch2/catch_test_macros.hpp>
#include <csignal>
#include <future>

#include "tests/gpu/standin/standin.h"

namespace daglane::standin {
namespace {

// The child exits with what `body` returns.
int Start(CUdevice device, const std::function<int()>& body) {
  const int pid = fork();
  if (pid != 0) return pid;
  for (const int number : {SIGSEGV, SIGABRT}) std::ignore = std::signal(number, SIG_DFL);
  CUcontext context = nullptr;
  cuInit(0);
  cuDevicePrimaryCtxRetain(&context, device);
  cuCtxSetCurrent(context);
  _exit(body());
}

// Its exit status, or minus the signal that killed it.
int Finish(int pid) {
  int status = 0;
  waitpid(pid, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

CUevent EndOfStream() {
  CUevent event = nullptr;
  cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);
  cuEventRecord(event, nullptr);
  return event;
}

char* Allocate() {
  CUdeviceptr address = 0;
  cuMemAllocAsync(&address, 16, nullptr);
  Await([end = EndOfStream()] { return cuEventQuery(end) == CUDA_SUCCESS; });
  return reinterpret_cast<char*>(address);  // NOLINT(performance-no-int-to-ptr)
}

ncclResult_t Settle(ncclComm_t comm) {
  ncclResult_t state = ncclInProgress;
  Await([&] { return ncclCommGetAsyncError(comm, &state), state != ncclInProgress; });
  return state;
}

// Sends that many bytes, or if it is negative, receives them.
void Post(ncclComm_t comm, int peer, char* buffer, int count) {
  count > 0 ? ncclSend(buffer, count, ncclUint8, peer, comm, CU_STREAM_LEGACY)
            : ncclRecv(buffer, -count, ncclUint8, peer, comm, CU_STREAM_LEGACY);
}

// Two ranks connect both ways, and then make their transfers. Returns the first's outcome: success
// once they have finished, an error, or in progress if it gave up waiting after `patience`.
int Converse(const std::array<std::vector<int>, 2>& transfers, CUdevice second_device = 1,
             std::chrono::milliseconds patience = std::chrono::seconds(30)) {
  ncclUniqueId id{};
  ncclGetUniqueId(&id);
  auto speak = [&](int rank) -> int {
    ncclComm_t comm = nullptr;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    char* buffer = Allocate();
    ncclCommInitRankConfig(&comm, 2, id, rank, &config);
    if (Settle(comm) != ncclSuccess) return Settle(comm);
    ncclGroupStart();
    for (const int count : {1, -1}) Post(comm, 1 - rank, buffer, count);
    ncclGroupEnd();
    for (const int count : transfers[rank]) {
      Settle(comm);
      Post(comm, 1 - rank, buffer, count);
    }
    Settle(comm);
    CUevent end = EndOfStream();
    const auto deadline = std::chrono::steady_clock::now() + patience;
    Await([&] {
      return cuEventQuery(end) == CUDA_SUCCESS || Settle(comm) != ncclSuccess ||
             std::chrono::steady_clock::now() > deadline;
    });
    if (Settle(comm) != ncclSuccess) return Settle(comm);
    return cuEventQuery(end) == CUDA_SUCCESS ? ncclSuccess : ncclInProgress;
  };
  const int first = Start(0, [&] { return speak(0); });
  // It stays until the first has finished, to which its end would be an error.
  const int second = Start(second_device, [&] { return speak(1), pause(); });
  const int outcome = Finish(first);
  kill(second, SIGKILL);
  Finish(second);
  return outcome;
}

TEST_CASE("the host cannot touch device memory, nor a stream what has been freed") {
  CHECK(Finish(Start(0, [] { return *static_cast<volatile char*>(Allocate()); })) == -SIGSEGV);
  CHECK(Finish(Start(0, [] {
          const auto address = reinterpret_cast<CUdeviceptr>(Allocate());
          cuMemFreeAsync(address, nullptr);
          cuMemsetD8Async(address, 0, 1, nullptr);
          return Allocate() == nullptr ? 1 : 0;
        })) == -SIGABRT);
}

TEST_CASE("a stream's work is not done by the caller") {
  CHECK(Finish(Start(0, [] {
          std::promise<void> go;
          Enqueue(nullptr, [&] { go.get_future().wait(); });
          return cuEventQuery(EndOfStream()) == CUDA_ERROR_NOT_READY ? 0 : 1;
        })) == 0);
}

TEST_CASE("after a kernel's fault, nothing runs and every call fails") {
  CHECK(Finish(Start(0, [] {
          const auto zero = reinterpret_cast<CUdeviceptr>(Allocate());
          std::promise<void> go;
          Enqueue(nullptr, [&] { go.get_future().wait(); });
          cuMemsetD8Async(zero, 0, 1, nullptr);
          StandinAssert(zero, nullptr);
          Enqueue(nullptr, [] { _exit(1); });
          CUevent end = EndOfStream();
          go.set_value();
          Await([&] { return cuEventQuery(end) != CUDA_ERROR_NOT_READY; });
          return cuMemsetD8Async(zero, 0, 1, nullptr) == CUDA_ERROR_ASSERT ? 0 : 2;
        })) == 0);
}

TEST_CASE("only the unaligned copy takes any pitch") {
  CHECK(Finish(Start(0, [] {
          const auto address = reinterpret_cast<CUdeviceptr>(Allocate());
          const CUDA_MEMCPY2D copy{.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                                   .srcDevice = address,
                                   .srcPitch = 3,
                                   .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                                   .dstDevice = address + 8,
                                   .dstPitch = 2,
                                   .WidthInBytes = 2,
                                   .Height = 2};
          return cuMemcpy2DUnaligned(&copy) == CUDA_SUCCESS ? cuMemcpy2DAsync(&copy, nullptr) : 0;
        })) == CUDA_ERROR_INVALID_VALUE);
}

TEST_CASE("NCCL's transfers must match in count and order, between different GPUs") {
  CHECK(Converse({{{4, -8}, {-4, 8}}}) == ncclSuccess);
  CHECK(Converse({{{4}, {}}}, 1, std::chrono::milliseconds(200)) == ncclInProgress);
  CHECK(Converse({{{4}, {-5}}}) == ncclInvalidUsage);
  CHECK(Converse({{{4, -8}, {8, -4}}}) == ncclInvalidUsage);
  CHECK(Converse({{{-8, 4}, {-4, 8}}}) == ncclInvalidUsage);
  CHECK(Converse({{{4}, {-4}}}, 0) == ncclInvalidUsage);
}

}  // namespace
}  // namespace daglane::standin
