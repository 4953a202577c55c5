// Numbers a graph's executions, sends their inputs and collects their outputs.
//
// It has no thread of its own. Of the threads that are waiting for something, one polls the backend
// on behalf of all, and the others sleep until it has an output for them or leaves. Outputs stay in
// their channel until somebody wants them or needs the room, which spares most of them a copy.
#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "feeder/backend.h"
#include "feeder/execution.h"
#include "feeder/ready_descriptor.h"
#include "feeder/signature.h"
#include "transport/ipc/waiter.h"

namespace daglane::client {

// The deadline of a caller that must not wait.
inline constexpr Deadline kAtOnce = Deadline::min();

inline constexpr std::chrono::milliseconds kIdleCheck(5);

// Thread-safe. Its unfinished executions keep it alive, so its owner must Close it.
class Feeder : public std::enable_shared_from_this<Feeder> {
 public:
  // The backend rings `doorbell`.
  static absl::StatusOr<std::shared_ptr<Feeder>> Create(Signature signature,
                                                        std::unique_ptr<FeederBackend> backend,
                                                        std::shared_ptr<Doorbell> doorbell);

  const Signature& signature() const { return signature_; }

  Pace pace() const { return waiter_.pace(); }

  // For an event loop that is this feeder's only user, to sleep until an output arrives.
  Waiter& waiter() { return waiter_; }

  // Whether there is something to collect, either for the executions up to `last` or for another
  // thread. It needs no lock.
  bool AnyArrived(uint64_t last) const;

  // For a caller that waits in its own way. It logs a long wait, as Wait would, and says when to
  // ask again.
  Deadline CheckForLongWait();

  // Whether every execution from now on will fail.
  bool Broken();

  // Starts an execution once there is room for one, and may then move from `inputs`. Returns null
  // and sets `execution` if it did, returns null alone if the deadline came first, and otherwise
  // returns an error value.
  Value Submit(std::span<Value> inputs, Deadline deadline, ExecutionRef& execution,
               const Submission& submission = {});

  // A tensor to fill and submit as that input, or an error value.
  Value Borrow(size_t input, DType dtype, Dims shape);

  // Collects what has arrived, and returns a descriptor that is readable while a finished execution
  // has not been seen, and when more arrives.
  absl::StatusOr<int> ReadyFd();

  // Collects what has arrived, and appends the number of each execution that has finished or got an
  // item since the last call. The signature must have `keeps_news`.
  void TakeNews(std::vector<uint64_t>& numbers);

  // Readable when more arrives, or the feeder closes.
  absl::StatusOr<DoorbellWatch> Watch() const { return DoorbellWatch::Create(waiter_.doorbell()); }

  // Collects what has arrived, gives `error` to every other output and to later calls of Submit,
  // and lets go of the backend. Only the first call does anything.
  void Close(const Value& error) { Disconnect(error, /*for_good=*/true); }

  // The same, except that there is merely no room until Resume. The new backend rings the same
  // doorbell.
  void Suspend(const Value& error) { Disconnect(error, /*for_good=*/false); }
  // Suspends it if no execution is unfinished, and says whether it has. Call it every kIdleCheck
  // until then. To make such a moment, it holds new executions back for one second in every ten.
  // LoseReplica ends that.
  bool TrySuspend();
  absl::Status Resume(std::unique_ptr<FeederBackend> backend);

  // Says whether all executions finish by the deadline. Unless `error` is null, later calls of
  // Submit get it.
  bool Drain(const Value& error, Deadline deadline);

  // As the backend's.
  void LoseReplica(Replica replica, const Value& error);

  struct Load {
    size_t unfinished;
    // It is closed, or its actor has died and has not answered since.
    bool is_down;
  };
  // It first collects what has arrived.
  Load MeasureLoad();

  // Whether all that has been submitted has left this process.
  bool IsDelivered();

  // As Execution::Cancel, for a caller that has kept only the number.
  void Cancel(uint64_t number);

  // The ticket of an ordinary call, less its precedents. Nothing if the call has finished.
  std::optional<Ticket> TicketOf(uint64_t number);

 private:
  friend class Execution;

  // What a waiting thread wants.
  struct Interest {
    // Later executions can stay in the backend.
    uint64_t last = 0;
    const Execution* execution = nullptr;
    int output = kAllOutputs;
    bool fetching = false;
  };

  Feeder(Signature signature, std::unique_ptr<FeederBackend> backend, Waiter waiter);

  void Disconnect(const Value& error, bool for_good);
  // Requires all three mutexes, of which `lock` holds the last.
  absl::Status ChangeBackend(std::unique_ptr<FeederBackend> backend,
                             std::unique_lock<std::mutex>& lock);
  // Requires the last two mutexes.
  void HoldBack(bool holds_back);
  void PrepareSpare(uint64_t number);
  bool Await(Execution& execution, int output, bool fetching, Deadline deadline);
  bool AwaitItem(Execution& execution, Deadline deadline);
  void Grant(uint64_t number, uint32_t items);
  bool AwaitRoom(uint64_t retired, uint64_t openings, Deadline deadline);
  template <class Done>
  bool WaitUntil(const Done& done, Interest interest, Deadline deadline);
  Value OverBudget() const;
  uint64_t progress() const { return retired_ + num_items_; }

  // These require `mutex_`.
  Deadline NextLongWait();
  void LogLongWaitIfDue(uint64_t last);
  void Collect(const Interest& interest);
  bool MayCollect(size_t output, uint64_t last) const;
  void CollectOne(size_t output, const Interest& interest);
  void Deliver(uint64_t number, size_t output, Value&& value, const Interest& interest);
  void DeliverItem(uint64_t number, Value&& item);
  void FailUnfinished(const Value& error);
  // Null unless it is unfinished.
  ExecutionRef* Find(uint64_t number);
  void SkipFinished();

  ExecutionRef& Inflight(uint64_t number) { return inflight_[number & (inflight_.size() - 1)]; }

  const Signature signature_;
  Waiter waiter_;
  ReadyDescriptor ready_descriptor_;
  // Changing these takes all three mutexes, of which this is the first, and nobody polling.
  std::mutex backend_mutex_;
  std::unique_ptr<FeederBackend> backend_;
  uint64_t first_of_backend_ = 0;

  std::atomic<bool> changing_backend_ = false;

  // The executions from `oldest_` up to `submitted_`, or null for those that have finished.
  std::vector<ExecutionRef> inflight_;
  std::atomic<uint64_t> oldest_ = 0;
  std::atomic<uint64_t> submitted_ = 0;
  // How many have finished, and how many items they have all had.
  std::atomic<uint64_t> retired_ = 0;
  std::atomic<uint64_t> num_items_ = 0;
  // How often there may have come to be room though none has finished: the backend has changed, or
  // new executions are no longer held back.
  std::atomic<uint64_t> num_openings_ = 0;
  std::atomic<uint64_t> unfetched_bytes_ = 0;
  std::atomic<bool> closed_ = false;

  // Held while sending, so that a large input holds up no thread that is fetching.
  std::mutex send_mutex_;
  Value refusal_;
  // When TrySuspend first failed, and whether it is holding new executions back.
  std::optional<Deadline> suspension_wanted_at_;
  bool is_holding_back_ = false;
  // The next execution, made while the last one is on its way.
  ExecutionRef spare_;

  // Held to change what follows. The poller reads the atomics without it.
  std::mutex mutex_;
  std::condition_variable news_;
  // The unfinished executions before `oldest_`, which later ones have left far behind.
  std::map<uint64_t, ExecutionRef> overtaken_;
  std::vector<uint64_t> numbers_with_news_;
  // For each output of an ordered signature, the number of the execution whose value comes next.
  std::vector<std::atomic<uint64_t>> next_;
  struct {
    uint64_t progress = ~uint64_t{0};
    Deadline start;
    Clock::duration patience{};
  } stall_;
  bool polling_ = false;
  // How many threads wait on `news_`.
  std::atomic<int> followers_ = 0;
};

}  // namespace daglane::client
