// Has NumPy allocate a task's result in the channel that will carry it, so that it is sent
// uncopied.
//
// Each call shows the result's type, and which of the method's allocations of that size became the
// result. In the next call, NumPy's memory handler serves that allocation from the channel. If the
// guess is wrong, the array merely lives in a spare slot, and the real result is copied as usual.
#pragma once

#include <daglane/actor_abi.h>

#include <vector>

#include "python/extension/value_conversion.h"

namespace daglane::python {

// What a task's earlier calls have shown of one of its results.
struct ResultForecast {
  static constexpr int kUnknown = -1;

  DType dtype{};
  Shape shape;
  // Zero unless it was a large NumPy array.
  size_t bytes = 0;
  // How many other allocations of that size came before the result's.
  int position = kUnknown;
  // For how many more calls to make no guess, because the actor kept the last array that was lent.
  int pause = 0;
  // The current call's allocations of that size.
  std::vector<void*> allocations;
  // The tensor that was lent during the current call, or null.
  Value lent;
};

// For one call. All of this needs the GIL.
class ResultAllocator {
 public:
  // `forecasts` has one for each of the call's results.
  ResultAllocator(const daglane_call& call, std::span<ResultForecast> forecasts, Packer& packer);
  ResultAllocator(const ResultAllocator&) = delete;
  ResultAllocator& operator=(const ResultAllocator&) = delete;
  ~ResultAllocator();

  // Takes what the packer made of the returned object, once this thread has dropped that object. It
  // copies any lent array that Python can still reach, and so could change after it has been sent.
  void Finish(Value& returned);

  // Whether Finish has anything to do. For most calls it has not.
  bool NeedsFinish(const Value& returned) const {
    return forecasts_.size() > 1 || forecasts_[0].bytes != 0 || returned.is_tensor();
  }

  // For the memory handler. It returns null, or memory from a channel, or else from `allocate`.
  void* Allocate(size_t bytes, absl::FunctionRef<void*()> allocate);

 private:
  static void Learn(const Value& result, ResultForecast& forecast);

  const daglane_call& call_;
  const std::span<ResultForecast> forecasts_;
  Packer& packer_;
};

}  // namespace daglane::python
