// One client's connection to the worker, whose calls run in order.
//
// It reads a call only once the last result has been sent. So for each caller the worker holds one
// call or one result, besides the connection's buffers, and the other calls wait in the caller.
// Calls that are batched or concurrent are the exception: it holds those that are to run together.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "transport/stream/call_header.h"
#include "transport/stream/value_reader.h"
#include "worker/calls/call_queue.h"
#include "worker/calls/result_sender.h"

namespace daglane::worker {

// It has what a RunQueue needs of a program.
class Caller final : private CallQueue::Listener {
 public:
  // Advance calls `on_gone` once the caller has disconnected, and its last whole call has run.
  Caller(WorkerContext& context, MethodTable& methods, CallQueue& queue,
         std::shared_ptr<ResultSender::Outbox> outbox, std::function<void(const Caller&)> on_gone);

  int socket() const { return outbox_->stream().socket(); }

  // Whether it has made its last call.
  bool is_leaving() const { return !outbox_->stream().TakesNewCalls(); }

  // It reads what has arrived of the next call.
  bool Runnable() const;
  // NOLINTNEXTLINE(readability-convert-member-functions-to-static)
  bool AwaitsGpu() const { return false; }
  // Runs the next call, if it is whole and its turn has come.
  void Advance();
  // The same, though a graph is about to be uninstalled. Requires Runnable.
  void RunNext();

 private:
  // The next call, as far as it has arrived.
  struct Incoming {
    // Says whether all of it has.
    bool Receive();

    stream::ValueReader reader;
    // The header views this.
    Value encoded_header;
    std::optional<stream::CallHeader> header;
    std::vector<Value> args;
    bool is_damaged = false;
  };

  bool has_gone() const { return incoming_.reader.ended() || incoming_.is_damaged; }

  // Runs or queues the call that has arrived. It returns the result, if there is one yet.
  std::optional<Value> Dispatch(uint64_t number);
  void OnStart(const Ticket& ticket) override;
  void OnResult(uint64_t call, Value result) override;

  WorkerContext& context_;
  MethodTable& methods_;
  CallQueue& queue_;
  const std::shared_ptr<ResultSender::Outbox> outbox_;
  const std::function<void(const Caller&)> on_gone_;
  mutable Incoming incoming_;
  // Calls are counted from the connection's first.
  uint64_t num_calls_ = 0;
  uint64_t num_results_ = 0;
  bool is_in_order_ = true;
  // Those of its calls that are in the queue are all of this task, which has that signature.
  size_t num_queued_ = 0;
  std::shared_ptr<const Task> queued_task_;
  std::string queued_signature_;
  // That of their tickets.
  uint64_t queued_source_ = 0;
  // They wait for the outbox.
  std::deque<Value> unsent_;
};

}  // namespace daglane::worker
