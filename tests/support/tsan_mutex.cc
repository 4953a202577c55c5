// The prebuilt Abseil is not instrumented, so ThreadSanitizer cannot see that absl::Mutex orders
// anything. Under that sanitizer, these take the place of its methods and say so.
#ifdef __SANITIZE_THREAD__

#include <dlfcn.h>
#include <sanitizer/tsan_interface.h>

#include <chrono>
#include <thread>

#include "absl/synchronization/mutex.h"

namespace {

using Method = void (*)(absl::Mutex*);

// The library's own function of the same name as this file's.
Method Original(const void* replacement) {
  Dl_info info{};
  dladdr(replacement, &info);
  return reinterpret_cast<Method>(dlsym(RTLD_NEXT, info.dli_sname));
}

}  // namespace

[[gnu::visibility("default")]] void absl::Mutex::lock() {
here:
  static const Method kOriginal = Original(&&here);
  kOriginal(this);
  __tsan_acquire(this);
}

[[gnu::visibility("default")]] void absl::Mutex::unlock() {
here:
  static const Method kOriginal = Original(&&here);
  __tsan_release(this);
  kOriginal(this);
}

// The library's own would unlock unseen, and evaluate the condition on other threads.
bool absl::Mutex::AwaitCommon(const Condition& cond, synchronization_internal::KernelTimeout t) {
  while (!cond.Eval() && std::chrono::system_clock::now() < t.ToChronoTimePoint()) {
    unlock();
    std::this_thread::yield();
    lock();
  }
  return cond.Eval();
}

// Under this sanitizer the header expects the library to define it, and the prebuilt one does not.
void absl::Mutex::Dtor() {}

#endif
