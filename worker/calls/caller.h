// One client's connection to the worker, whose calls run in order.
//
// It reads a call only once the last result has been sent. So for each caller the worker holds one
// call or one result, besides the connection's buffers, and the other calls wait in the caller.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "transport/stream/call_header.h"
#include "transport/stream/value_reader.h"
#include "worker/calls/method_table.h"
#include "worker/calls/result_sender.h"

namespace daglane::worker {

// It has what a RunQueue needs of a program.
class Caller {
 public:
  // Advance calls `on_gone` once the caller has disconnected, and its last whole call has run.
  Caller(WorkerContext& context, MethodTable& methods, std::shared_ptr<ResultSender::Outbox> outbox,
         std::function<void(const Caller&)> on_gone);

  int socket() const { return outbox_->stream().socket(); }

  // Whether it has made its last call.
  bool is_leaving() const { return !outbox_->stream().TakesNewCalls(); }

  // It reads what has arrived of the next call.
  bool Runnable() const;
  // NOLINTNEXTLINE(readability-convert-member-functions-to-static)
  bool AwaitsGpu() const { return false; }
  // Runs the next call, if it is whole and its turn has come.
  void Advance();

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

  WorkerContext& context_;
  MethodTable& methods_;
  const std::shared_ptr<ResultSender::Outbox> outbox_;
  const std::function<void(const Caller&)> on_gone_;
  mutable Incoming incoming_;
};

}  // namespace daglane::worker
