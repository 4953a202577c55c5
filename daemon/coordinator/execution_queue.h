// Shares the daemon's feeder of one graph or actor among any number of callers, first come, first
// served. A caller either submits its requests, or has the queue poll for them.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/async/async.h"
#include "daemon/base/busy_poller.h"
#include "feeder/feeder.h"

namespace daglane::daemon {

// Any thread may call it. Each call is posted to one data thread, which alone uses the feeder and
// runs the callbacks. It must be owned by a shared pointer, and be closed in the end.
class ExecutionQueue final : public BusyPoller::Polled,
                             public std::enable_shared_from_this<ExecutionQueue> {
 public:
  struct Result {
    // The error for which the execution never started, or null.
    Value refusal;
    // Otherwise each output, or the error in its place. Lists are still packed.
    std::vector<Value> outputs;
  };

  struct Request {
    std::vector<Value> inputs;
    // Tasks that have not started by then are skipped.
    Deadline expiry = kNever;
    // It is called exactly once.
    absl::AnyInvocable<void(Result)> on_result;
    // The client's, if it sent one, and when that arrived.
    std::optional<Ticket> ticket;
    Deadline ticket_arrival;
    // It tells the callers apart.
    uint64_t client = 0;
    // If this is set and the graph streams, it is called with each item; see feeder/stream_item.h.
    absl::AnyInvocable<void(Value)> on_item;
    // The queue sets these. The second says whether it is part of the load.
    client::ExecutionRef execution;
    bool is_counted = false;
  };
  using RequestPtr = std::shared_ptr<Request>;
  using Handle = std::weak_ptr<Request>;

  // One whose requests come through shared memory. Only the data thread calls it.
  class PolledCaller {
   public:
    virtual ~PolledCaller() = default;

    // Whether Poll has something to do.
    virtual bool HasInput() const = 0;
    // Whether its client would miss results if it were closed now, even an earlier version's.
    virtual bool OwesAnswers() const = 0;
    // Its next requests are for that queue.
    virtual void MoveTo(std::shared_ptr<ExecutionQueue> queue) = 0;
    // Requires HasInput(). Returns the next request, or null if there is none to queue yet.
    virtual RequestPtr Poll() = 0;
    // Each request that it has given has had its result, and the queue will take no more.
    virtual void Close(const Value& error) = 0;
  };
  using CallerPtr = std::shared_ptr<PolledCaller>;

  // Gives a feeder its channels, and first makes one if the pointer is null.
  using Opener = absl::AnyInvocable<absl::Status(std::shared_ptr<client::Feeder>&)>;

  // The signature of the daemon's own feeder for a graph or actor, which has no other user.
  static client::Signature ForDaemon(client::Signature signature);
  // The result of a request that is cancelled while it waits.
  static Result Withdrawn();
  // For a request's `client`.
  static uint64_t NewClientId();

  // `version` is as in GraphInfo, and so is 0 unless the queue is a published graph's.
  ExecutionQueue(EventLoop data_loop, client::Signature signature, uint32_t version = 0)
      : loop_(std::move(data_loop)), signature_(std::move(signature)), version_(version) {}

  const EventLoop& loop() const { return loop_; }
  uint32_t version() const { return version_; }
  // That of a caller, whose `max_inflight` bounds its own requests alone.
  const client::Signature& signature() const { return signature_; }

  // How many of the requests that were submitted have no result yet.
  size_t load() const { return load_; }

  Handle Submit(Request request);
  // Refuses it if it is still waiting for room. It ends a stream in any case.
  void Withdraw(Handle handle);
  // The same, and if it has started, has its tasks that have not started skipped.
  void Cancel(Handle handle);
  // Says that its reader has taken that many more items.
  void Grant(Handle handle, uint32_t items);

  // All of a queue's polled callers ring the same doorbell.
  void AddCaller(CallerPtr caller, std::shared_ptr<Doorbell> doorbell);
  // These two are for the data thread alone. The first starts those of the caller's requests for
  // which there is room. The second does all that has become possible.
  void RemoveCaller(const CallerPtr& caller);
  void Advance();

  // Each is for a graph that has been replaced, and leaves the requests that it has to finish here.
  // The first gives the polled callers to the next version's queue, which is on the same thread.
  // The second answers their further requests with an error.
  // `its_actors` has the instance of each actor in the successor's plan.
  void HandOver(std::shared_ptr<ExecutionQueue> successor, std::vector<uint32_t> its_actors);
  void RefuseCallers(Value error);

  // Runs `change` on the data thread, and then does all that has become possible.
  void Post(Callback change);

  // These are as the Feeder's. Requests wait until the first Connect, and from each Suspend until
  // the next.
  void Connect(Opener open, absl::AnyInvocable<void(absl::Status)> on_connected);
  void LoseReplica(Replica replica, Value error);
  void Suspend(Value error);
  void SuspendWhenIdle(Callback on_suspended);
  // Unless `error` is null, the requests that have not started get it.
  void Drain(Value error, Callback on_drained);
  void Close(Value error, Callback on_closed);

 private:
  // It wakes the data thread when a polled caller has a request.
  struct CallerWait {
    Waiter waiter;
    std::optional<DescriptorWatch> watch;
  };

  bool HasWork() const override;
  void DoWork() override;
  Deadline polled_until() const override { return polled_until_; }
  void Sleep() override;

  absl::Status Open(Opener& open);
  void RemoveFromWaiting(const RequestPtr& request);
  void Finish(Request& request, Result result);
  void Adopt(const CallerPtr& caller, const std::shared_ptr<Doorbell>& doorbell);
  // Whether this version or an earlier one has an unfinished request of that client's.
  bool Serves(uint64_t client) const;
  bool IsIdle() const;
  Async<> WatchTheTime();
  Async<> AwaitSuspension(Callback on_suspended);
  // Each says whether it has done anything.
  bool PollCallers();
  bool AnswerAll();
  bool StartOldest();
  // The error that keeps a request from starting, or null.
  void Retarget(Precedents& precedents) const;
  Value RefusalOf(const Request& request) const;
  void Answer(uint64_t number);

  const EventLoop loop_;
  const client::Signature signature_;
  const uint32_t version_;
  // It is empty unless this queue has taken over from another.
  std::vector<uint32_t> actor_instances_;
  std::atomic<size_t> load_ = 0;

  std::shared_ptr<client::Feeder> feeder_;
  // It wakes the data thread when an output arrives.
  std::optional<DescriptorWatch> watch_;
  std::vector<CallerPtr> callers_;
  // It is set while there are any.
  std::optional<CallerWait> caller_wait_;
  Value refusal_of_callers_;
  std::weak_ptr<const ExecutionQueue> predecessor_;
  std::shared_ptr<ExecutionQueue> successor_;
  // In order of arrival.
  std::deque<RequestPtr> waiting_;
  // By the numbers of their executions.
  absl::flat_hash_map<uint64_t, RequestPtr> running_;
  std::vector<uint64_t> news_;
  // When the latest execution started, and whether the one before it took only microseconds.
  Deadline last_start_;
  bool is_quick_ = true;
  Deadline polled_until_;
  // When the latest Suspend came, and its error.
  Deadline suspended_at_;
  Value suspension_;
  bool is_closed_ = false;
  // DoWork has stopped early, and posted its next call.
  bool will_go_on_ = false;
  // The error for every request from now on, or null.
  Value refusal_;
  std::vector<Callback> on_drained_;
  // Whether WatchTheTime is running.
  bool is_timing_ = false;
  AsyncScope scope_;
  AsyncScope suspending_;
};

}  // namespace daglane::daemon
