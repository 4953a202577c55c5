#include "transport/cuda/event.h"

#include <thread>

#include "transport/ipc/backoff.h"

namespace daglane::cuda {

absl::StatusOr<Event> Event::Create() {
  CUevent event = nullptr;
  RETURN_IF_ERROR(CUDA_CALL(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING));
  return Event(event);
}

absl::StatusOr<bool> Event::Passed() const {
  const InContext in_context;
  const CUresult result = cuEventQuery(event_.get());
  if (result == CUDA_ERROR_NOT_READY) return false;
  RETURN_IF_ERROR(Check(result, "cuEventQuery"));
  return true;
}

absl::Status Event::Wait() const {
  return Poll([this] { return Passed(); });
}

absl::StatusOr<Event> EndOf(CUstream stream) {
  ASSIGN_OR_RETURN(Event event, Event::Create());
  RETURN_IF_ERROR(event.Record(stream));
  return event;
}

absl::Status Follow(CUstream later, CUstream earlier) {
  ASSIGN_OR_RETURN(const Event end, EndOf(earlier));
  return end.Precede(later);
}

absl::Status Drain(CUstream stream) {
  ASSIGN_OR_RETURN(const Event end, EndOf(stream));
  return end.Wait();
}

absl::Status Poll(absl::FunctionRef<absl::StatusOr<bool>()> done) {
  using std::chrono::steady_clock;
  const steady_clock::time_point start = steady_clock::now();
  while (true) {
    ASSIGN_OR_RETURN(const bool over, done());
    if (over) return absl::OkStatus();
    const steady_clock::duration waited = steady_clock::now() - start;
    if (waited < kPollWithoutSleep) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(PollInterval(waited));
    }
  }
}

}  // namespace daglane::cuda
