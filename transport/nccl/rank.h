// One rank of an NCCL communicator.
//
// It is of the non-blocking kind, the only one that another thread may abort. So each call is
// followed by polling, with the lock let go between polls.
//
// An aborted send does not just stop: it skips the rest of its data and still tells the receiver
// that the data is there. So the end of a receive proves nothing. Each value is followed by a
// trailer, which the sender's stream reads from host memory after the value has gone, and which
// Abort spoils first. The value has arrived when the right trailer has.
//
// NCCL sees a dead peer's sockets close before that process has finished exiting, which takes long
// with a GPU. A lost communicator ends a graph for good, whereas a dead actor may be restarted. So
// a rank holds back such a failure for some seconds, in which the daemon can report the death.
#pragma once

#include <atomic>
#include <chrono>
#include <mutex>
#include <optional>
#include <random>
#include <set>

#include "transport/communicator.h"
#include "transport/cuda/pinned_mapping.h"
#include "transport/nccl/api.h"
#include "transport/nccl/slots.h"

namespace daglane::nccl {

// Whether a call has succeeded, or may yet.
inline bool IsUnderWay(ncclResult_t result) {
  return result == ncclSuccess || result == ncclInProgress;
}

class Rank final : public Communicator {
 public:
  // `api` must outlive it.
  Rank(const Api& api, int rank, int size) : api_(api), rank_(rank), size_(size) {}
  ~Rank() override;

  absl::StatusOr<std::string> Invite() override;
  absl::StatusOr<std::unique_ptr<TensorSender>> OpenSender(Route route) override;
  absl::StatusOr<std::unique_ptr<TensorReceiver>> OpenReceiver(Route route) override;
  absl::Status Join(std::string_view invitation) override;
  absl::Status Check() override;
  void Abort() override;
  // In collectives.cc.
  absl::Status RunOut(const Collective& collective, const Tensor& in, const Tensor& out) override;

  // What the receiver must find after the next value that this rank sends. It is never 0.
  int64_t NextTrailer() const;

  // These put a value and its trailer on the transfer stream, and record the value's end in the
  // slot.
  absl::Status Send(int peer, const Slot& slot, size_t bytes);
  absl::Status Receive(int peer, const Slot& slot, size_t bytes, CUdeviceptr trailer);

  // Whether Fail or Abort has been called. Any thread may ask.
  bool has_failed() const { return has_failed_; }

  // Notes that a transfer which the peer expects will not happen, which ends the graph. It
  // waits while the failure is held back.
  absl::Status Fail(const absl::Status& cause);

 private:
  enum class Direction { kSend, kReceive };

  struct Trailer {
    // The transfer stream sets this for each value, so that no earlier trailer can pass for it.
    std::atomic<uint32_t> number;
    // `key_`, until Fail or Abort makes it 0.
    std::atomic<uint32_t> key;
  };

  absl::Status ToStatus(ncclResult_t result) const;
  absl::Status Transfer(Direction direction, int peer, CUdeviceptr address, size_t bytes);
  ncclResult_t Post(Direction direction, int peer, CUdeviceptr address, size_t bytes) const;
  // The blocks of `in` and of `out` lie one after another, and have `bytes` each.
  ncclResult_t Post(const Collective& collective, DType dtype, CUdeviceptr in, CUdeviceptr out,
                    size_t bytes) const;
  // Makes the calls of `post` as one, unless one fails first.
  ncclResult_t Grouped(absl::FunctionRef<ncclResult_t()> post) const;
  absl::Status RunAndWait(const Collective& collective, const Tensor& in, const Tensor& out);
  // Makes a call, and waits until NCCL has put its work on the stream.
  absl::Status Complete(absl::FunctionRef<ncclResult_t()> call);
  // Requires `mutex_`. Whether no call is in progress.
  absl::StatusOr<bool> Settled();
  // Requires `mutex_`. Keeps the first failure.
  void Note(ncclResult_t result);
  // Like Check, but it holds nothing back.
  absl::Status CheckNow();
  bool IsHeldBack() const { return std::chrono::steady_clock::now() < held_until_.load(); }
  absl::Status MarkFailed(const absl::Status& cause);
  absl::Status WarmRoutes();

  const Api& api_;
  const int rank_;
  const int size_;
  std::set<std::pair<Direction, int>> routes_;
  // Random, so that no data is likely to pass for a trailer.
  const uint32_t key_ = std::random_device()() | 1;
  uint32_t num_sent_ = 0;
  // After a failed send, the stream has a write to the trailer that no abort waits for.
  std::optional<cuda::Event> last_write_;

  std::mutex mutex_;
  ncclComm_t communicator_ = nullptr;
  // A Trailer. It is null until a sender is opened.
  std::unique_ptr<cuda::PinnedMapping> trailer_;
  absl::Status failure_;
  std::atomic<bool> has_failed_ = false;
  std::atomic<std::chrono::steady_clock::time_point> held_until_;
};

}  // namespace daglane::nccl
