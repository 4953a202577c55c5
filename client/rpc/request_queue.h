// The requests of one ExecuteStream, on their way out of the client.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "client/rpc/client_call.h"
#include "client/rpc/daemon_stub.h"
#include "core/value/proto_codec.h"
#include "feeder/submission_order.h"

namespace daglane::client {

// One thread at a time sends, and any may call the other methods. It must be owned by a shared
// pointer.
class RequestQueue : public std::enable_shared_from_this<RequestQueue> {
 public:
  // If `waits_for_writes`, Send keeps its caller from running far ahead of the daemon. Otherwise
  // what the daemon has not read waits in this process's memory.
  RequestQueue(DaemonStub rpc, bool waits_for_writes)
      : rpc_(std::move(rpc)), waits_for_writes_(waits_for_writes) {}

  // Call it once, before Send.
  void Connect(std::shared_ptr<rpc::ClientCall> call) { call_ = std::move(call); }
  void Cancel() const { call_->Cancel(); }

  // Sends the request after the earlier ones, once its turn's gate is open. It has finished with
  // the attachment's memory when it returns.
  void Send(v1::ExecuteRequest request, Attachment attachment, Deadline deadline,
            SubmissionOrder::Turn turn);
  // Cancels the request with that id. It counts as sending, and waits at no other request's gate.
  void SendCancel(uint64_t id);
  // Says that more of that request's steps have been read. It counts as sending.
  void SendGrant(uint64_t id, uint32_t steps);
  // Call when a gate may have opened.
  void SendReleased();

  bool IsDelivered() const { return num_unwritten_ == 0; }
  SubmissionOrder::Outflow outflow() const { return {IsDelivered(), num_written_}; }

 private:
  struct Held {
    SubmissionOrder::Turn turn;
    Deadline deadline;
    // The request, and then its chunks and its cancellation.
    std::vector<v1::ExecuteRequest> messages;
  };

  // False if it has not waited until the message was written.
  bool Write(const v1::ExecuteRequest& message, bool waits);

  const DaemonStub rpc_;
  const bool waits_for_writes_;
  std::shared_ptr<rpc::ClientCall> call_;
  std::atomic<size_t> num_unwritten_ = 0;
  std::atomic<uint64_t> num_written_ = 0;
  absl::Mutex mutex_;
  std::deque<Held> held_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace daglane::client
