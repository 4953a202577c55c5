// A thread's native stack, with a file and a line for each frame that has debug information.
//
// Nothing here calls malloc, so a signal handler may use all of it.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "absl/functional/function_ref.h"

namespace daglane::worker {

// Its views last until the function that was given it returns.
struct NativeFrame {
  // Such as "  Net::Run at net.cc:12\n", or without debug information, "  Net::Run in
  // libnet.so+0x1a2f\n". That offset suits addr2line.
  void Print(absl::FunctionRef<void(std::string_view)> write) const;

  // Whether it belongs to the standard library or to Daglane's public headers, and so is code that
  // was compiled into an actor's library but that the actor's author did not write.
  bool IsFromHeaders() const;

  // These two are empty where they are not known.
  std::string_view function;
  std::string_view file;
  int line = 0;
  // The name of the program or library, and the frame's place in it.
  std::string_view object;
  uintptr_t offset = 0;
  // Whether that is the program or library that holds the worker's own code.
  bool is_in_worker = false;
};

class NativeStack {
 public:
  // The calling thread's. In a signal handler, it starts where the signal interrupted the thread.
  static NativeStack Capture();

  // Visits the frames from the innermost outwards, inlined ones included.
  void ForEachFrame(absl::FunctionRef<void(const NativeFrame&)> visit) const;

 private:
  // Each lies within the instruction that its frame is executing.
  std::array<uintptr_t, 64> addresses_{};
  size_t depth_ = 0;
};

}  // namespace daglane::worker
