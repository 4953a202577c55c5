#include "core/base/large_copy.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdint>
#include <thread>

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

namespace daglane {
namespace {

constexpr size_t kChunkBytes = 1 << 20;
// A copy this large would leave nothing useful in the cache, so its stores go around it.
constexpr size_t kSmallestStreamedCopy = 32 << 20;

void Stream(std::byte* out, const std::byte* in, size_t bytes) {
  size_t done = 0;
#if defined(__SSE2__)
  if (reinterpret_cast<uintptr_t>(out) % sizeof(__m128i) == 0) {
    for (; done + sizeof(__m128i) <= bytes; done += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(out + done),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(in + done)));
    }
    _mm_sfence();
  }
#endif
  std::memcpy(out + done, in + done, bytes - done);
}

// The caller and the helper each take the next chunk until none is left. So the caller never waits
// for the helper to be scheduled, nor needs it to exist, as it does not after a fork.
class SharedCopy {
 public:
  // False if another thread's copy is under way.
  bool Run(std::byte* out, const std::byte* in, size_t bytes) {
    if (busy_.exchange(true)) return false;
    if (!started_) StartHelper();
    out_ = out;
    in_ = in;
    bytes_ = bytes;
    unfinished_ = static_cast<uint32_t>((bytes + kChunkBytes - 1) / kChunkBytes);
    untaken_ = unfinished_.load();
    untaken_.notify_one();
    TakeChunks();
    while (unfinished_ != 0) std::this_thread::yield();
    busy_ = false;
    return true;
  }

 private:
  void StartHelper() {
    // The helper blocks all signals, so that they go to the program's own threads.
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t helper{};
    started_ = pthread_create(&helper, nullptr, &Help, this) == 0;
    if (started_) pthread_detach(helper);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  [[noreturn]] static void* Help(void* self) {
    for (auto& copy = *static_cast<SharedCopy*>(self);; copy.TakeChunks()) copy.untaken_.wait(0);
  }

  void TakeChunks() {
    for (uint32_t left = untaken_; left != 0;) {
      if (!untaken_.compare_exchange_weak(left, left - 1)) continue;
      // The copy cannot end, and so these cannot change, while this chunk is unfinished.
      const size_t start = size_t{--left} * kChunkBytes;
      const size_t length = std::min(kChunkBytes, bytes_ - start);
      if (bytes_ >= kSmallestStreamedCopy) {
        Stream(out_ + start, in_ + start, length);
      } else {
        std::memcpy(out_ + start, in_ + start, length);
      }
      --unfinished_;
    }
  }

  std::atomic<bool> busy_ = false;
  bool started_ = false;
  std::byte* out_ = nullptr;
  const std::byte* in_ = nullptr;
  size_t bytes_ = 0;
  std::atomic<uint32_t> untaken_ = 0;
  std::atomic<uint32_t> unfinished_ = 0;
};

constinit SharedCopy shared_copy;

}  // namespace

void CopyLarge(void* out, const void* in, size_t bytes) {
  if (!shared_copy.Run(static_cast<std::byte*>(out), static_cast<const std::byte*>(in), bytes)) {
    std::memcpy(out, in, bytes);
  }
}

}  // namespace daglane
