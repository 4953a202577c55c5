// What the stand-ins for NVIDIA's libraries share.
//
// They are not hardware, and say nothing of speed. They run the shipped backend unchanged, across
// processes, and hold it to the rules more strictly than a GPU would:
//
// - Each stream is a thread that starts its work late.
// - The host cannot touch device memory, which starts as junk and exists only between the points
//   in a stream's order where it is allocated and freed.
// - An asynchronous copy takes only pinned memory, and every call needs a current context.
// - There is no function that synchronises a device or a stream, but mapping and unmapping memory
//   waits for every stream.
// - A kernel's fault stops all of the context's streams, and every later call returns its error.
// - A copy of several rows takes only the pitches that cuMemAllocPitch could have chosen.
// - Querying a stream spoils a capture, unless the caller is in the relaxed mode.
// - The default stream takes no work while a blocking stream is being captured.
// - See nccl.cc for the rules of communicators.
//
// These variables describe the machine:
//
//   STANDIN_GPUS            The number of devices, 3 by default.
//   STANDIN_MIG             If set, the devices are MIG instances of one card.
//   STANDIN_DRIVER_VERSION  Such as 12040. A driver older than the Toolkit cannot load its kernels.
//
// STANDIN_FAULT acts as if the caller had made a mistake, so that tests can show that they would
// notice: "early_signals", "no_local_waits", "swapped_receives" or "blank_collectives". For
// "slow_exit", see nccl.cc.
#pragma once

#include <cuda.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <memory>
#include <string>
#include <string_view>
#include <thread>

// Where a stream's thread finds device memory, all of which must exist just now.
extern "C" [[gnu::visibility("default")]] void* StandinHostAddress(const void* address,
                                                                   size_t bytes);

// Kernels for the stand-in for PyTorch, on `size` elements of type int8.
extern "C" [[gnu::visibility("default")]] CUresult StandinRelu(CUdeviceptr out, CUdeviceptr in,
                                                               size_t size, CUstream stream);
extern "C" [[gnu::visibility("default")]] CUresult StandinAssert(CUdeviceptr condition,
                                                                 CUstream stream);

namespace daglane::standin {

// For a broken rule that the real library would not report either.
[[noreturn]] inline void Violation(std::string_view what) {
  std::cerr << "stand-in: " << what << '\n';
  std::abort();
}

inline bool HasFault(std::string_view name) {
  const char* fault = std::getenv("STANDIN_FAULT");
  return fault != nullptr && fault == name;
}

template <class Done>
void Await(const Done& done) {
  using std::chrono::microseconds;
  for (microseconds nap(10); !done(); nap = std::min(nap + (nap / 4), microseconds(2000)))
    std::this_thread::sleep_for(nap);
}

inline CUresult Enqueue(CUstream stream, std::function<void()> work) {
  using Work = std::function<void()>;
  auto owned = std::make_unique<Work>(std::move(work));
  const CUresult result = cuLaunchHostFunc(
      stream, [](void* raw) { (*std::unique_ptr<Work>(static_cast<Work*>(raw)))(); }, owned.get());
  if (result == CUDA_SUCCESS) std::ignore = owned.release();
  return result;
}

// Zeroed memory that any process can map by this name, for as long as its maker lives.
struct SharedName {
  static SharedName Create(size_t bytes) {
    const int fd = memfd_create("standin-shared", MFD_CLOEXEC);
    if (fd < 0 || ftruncate(fd, static_cast<off_t>(bytes)) != 0) Violation("no shared memory");
    return {getpid(), fd};
  }

  // Null if the maker has ended.
  template <class T>
  std::shared_ptr<T> Map() const {
    const std::string path = "/proc/" + std::to_string(pid) + "/fd/" + std::to_string(fd);
    const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
    if (file < 0) return nullptr;
    void* memory = mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    return {static_cast<T*>(memory), [](T* mapped) { munmap(mapped, sizeof(T)); }};
  }

  int pid;
  int fd;
};

}  // namespace daglane::standin
