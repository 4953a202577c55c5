// A lock for sections of a few instructions, between the threads of one process.
#pragma once

#include <sched.h>

#include <atomic>

namespace daglane {

// Tells the processor that this thread is in a spin loop.
inline void CpuRelax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Half the cost of std::mutex when it is free, since unlocking is a plain store.
class SpinLock {
 public:
  void lock() {
    for (int tries = 0; locked_.exchange(true, std::memory_order_acquire); ++tries) {
      // After this long the holder has probably been preempted.
      tries < 64 ? CpuRelax() : static_cast<void>(sched_yield());
    }
  }
  void unlock() { locked_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> locked_ = false;
};

}  // namespace daglane
