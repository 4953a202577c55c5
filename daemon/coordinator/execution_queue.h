// Shares the daemon's feeder of one graph or actor among any number of callers, first come, first
// served.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "core/async/async.h"
#include "feeder/feeder.h"

namespace daglane::daemon {

// Any thread may call it. Each call is posted to one data thread, which alone uses the feeder and
// runs the callbacks. It must be owned by a shared pointer, and be closed in the end.
class ExecutionQueue : public std::enable_shared_from_this<ExecutionQueue> {
 public:
  struct Result {
    // The error for which the execution never started, or null.
    Value refusal;
    // Otherwise each output, or the error in its place.
    std::vector<Value> outputs;
  };

  struct Request {
    std::vector<Value> inputs;
    // Tasks that have not started by then are skipped.
    Deadline expiry = kNever;
    // It is called exactly once.
    absl::AnyInvocable<void(Result)> on_result;
    // The client's, if it sent one.
    std::optional<Ticket> ticket;
    // The queue sets this.
    client::ExecutionRef execution;
  };
  using Handle = std::weak_ptr<Request>;

  // Gives a feeder its channels, and first makes one if the pointer is null.
  using Opener = absl::AnyInvocable<absl::Status(std::shared_ptr<client::Feeder>&)>;

  ExecutionQueue(EventLoop data_loop, client::Signature signature)
      : loop_(std::move(data_loop)), signature_(std::move(signature)) {}

  const client::Signature& signature() const { return signature_; }

  Handle Submit(Request request);
  // Refuses it if it is still waiting for room.
  void Withdraw(Handle handle);
  // The same, and if it has started, has its tasks that have not started skipped.
  void Cancel(Handle handle);

  // These are as the Feeder's. Requests wait until the first Connect, and from each Suspend until
  // the next.
  void Connect(Opener open, absl::AnyInvocable<void(absl::Status)> on_connected);
  void Suspend(Value error);
  void Drain(Value error, Callback on_drained);
  void Close(Value error, Callback on_closed);

 private:
  using RequestPtr = std::shared_ptr<Request>;

  // Runs `change` on the data thread, and then does all that has become possible.
  void Post(Callback change);
  absl::Status Open(Opener& open);
  void RemoveFromWaiting(const RequestPtr& request);
  void Advance();
  Async<> LogLongWaits();
  // Answers the executions that have finished, and starts those that then fit.
  void AnswerAndStart();
  bool AnswerOldest();
  bool StartOldest();

  const EventLoop loop_;
  const client::Signature signature_;

  std::shared_ptr<client::Feeder> feeder_;
  // It wakes the data thread when an output arrives.
  std::optional<DescriptorWatch> watch_;
  // Both are in order of arrival.
  std::deque<RequestPtr> waiting_;
  std::deque<RequestPtr> running_;
  // When the latest execution started, and whether the one before it took only microseconds.
  Deadline last_start_;
  bool is_quick_ = true;
  // The error for every request from now on, or null.
  Value refusal_;
  Callback on_drained_;
  // Whether LogLongWaits is running.
  bool is_timing_ = false;
  AsyncScope scope_;
};

}  // namespace daglane::daemon
