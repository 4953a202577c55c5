// Ordering streams, and waiting for them from the host.
#pragma once

#include <memory>

#include "absl/functional/function_ref.h"
#include "transport/cuda/device.h"

namespace daglane::cuda {

// A point in a stream. One that was never recorded has passed.
class Event {
 public:
  static absl::StatusOr<Event> Create();

  Event() = default;

  // Moves it to the end of the stream's work so far.
  absl::Status Record(CUstream stream) const {
    return CUDA_CALL(cuEventRecord, event_.get(), stream);
  }

  // Makes the stream's later work wait for the point where the event is now.
  absl::Status Precede(CUstream stream) const {
    return CUDA_CALL(cuStreamWaitEvent, stream, event_.get(), 0);
  }

  absl::StatusOr<bool> Passed() const;
  absl::Status Wait() const;

 private:
  struct Destroy {
    void operator()(CUevent event) const { CUDA_CALL(cuEventDestroy, event).IgnoreError(); }
  };

  explicit Event(CUevent event) : event_(event) {}

  std::unique_ptr<CUevent_st, Destroy> event_;
};

// A new event after the stream's work so far.
absl::StatusOr<Event> EndOf(CUstream stream);

// Makes the later work of one stream wait for the work so far of another.
absl::Status Follow(CUstream later, CUstream earlier);

// Waits for a stream's work so far.
absl::Status Drain(CUstream stream);

// Waits until `done` is true or fails. The driver's own waits are never used, since nothing could
// end one that depends on a dead peer.
absl::Status Poll(absl::FunctionRef<absl::StatusOr<bool>()> done);

}  // namespace daglane::cuda
