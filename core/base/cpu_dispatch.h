// Choosing the instruction set at run time. What uses this must be compiled with -O3.
#pragma once

namespace daglane {

#if defined(__x86_64__)
template <class Loop>
[[gnu::target("avx512f,avx512bw,avx512dq,avx512vl"),
  gnu::flatten]] void WithAvx512(const Loop& loop) {
  loop();
}

template <class Loop>
[[gnu::target("avx2"), gnu::flatten]] void WithAvx2(const Loop& loop) {
  loop();
}
#endif

// Compiles `loop` once for each instruction set, and runs the best.
template <class Loop>
void Vectorised(const Loop& loop) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512dq"))
    return WithAvx512(loop);
  if (__builtin_cpu_supports("avx2")) return WithAvx2(loop);
#endif
  loop();
}

}  // namespace daglane
