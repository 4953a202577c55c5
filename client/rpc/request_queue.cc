#include "client/rpc/request_queue.h"

#include "absl/synchronization/notification.h"
#include "client/rpc/chunked_payload.h"
#include "core/base/cancellation.h"

namespace daglane::client {
namespace {

// Sets the fields that depend on when the request leaves.
void Complete(v1::ExecuteRequest& request, Deadline deadline, SubmissionOrder::Turn& turn) {
  if (deadline != kNever) request.set_deadline_seconds(SecondsUntil(deadline));
  turn.gate.AddOverdue(turn.ticket);
  turn.ticket.AppendTo(*request.mutable_ticket());
}

}  // namespace

void RequestQueue::Send(v1::ExecuteRequest request, Attachment attachment, Deadline deadline,
                        SubmissionOrder::Turn turn) {
  request.set_attachment_size(attachment.size);
  AttachmentWriter chunks(std::move(attachment));
  absl::ReleasableMutexLock lock(mutex_);
  if (!held_.empty() || !turn.gate.is_open()) {
    Held& held = held_.emplace_back(std::move(turn), deadline);
    held.messages.push_back(std::move(request));
    while (!chunks.done()) chunks.Next(*held.messages.emplace_back().mutable_chunk());
    ++num_unwritten_;
    return;
  }
  lock.Release();
  Complete(request, deadline, turn);
  bool waits = Write(request, waits_for_writes_);
  for (v1::ExecuteRequest chunk; !chunks.done();) {
    chunks.Next(*chunk.mutable_chunk());
    waits = Write(chunk, waits);
  }
}

void RequestQueue::SendCancel(uint64_t id) {
  v1::ExecuteRequest cancellation;
  cancellation.set_cancel(id);
  const absl::MutexLock lock(mutex_);
  const auto held =
      std::ranges::find(held_, id, [](const Held& each) { return each.messages[0].id(); });
  if (held != held_.end()) return held->messages.push_back(std::move(cancellation));
  Write(cancellation, /*waits=*/false);
}

void RequestQueue::SendGrant(uint64_t id, uint32_t steps) {
  v1::ExecuteRequest grant;
  grant.set_id(id);
  grant.set_grant(steps);
  // The mutex keeps it from coming between the chunks of a request that is being released.
  const absl::MutexLock lock(mutex_);
  Write(grant, /*waits=*/false);
}

void RequestQueue::SendReleased() {
  const absl::MutexLock lock(mutex_);
  for (; !held_.empty() && held_.front().turn.gate.is_open(); held_.pop_front()) {
    Held& held = held_.front();
    Complete(held.messages[0], held.deadline, held.turn);
    for (const v1::ExecuteRequest& message : held.messages) Write(message, /*waits=*/false);
    --num_unwritten_;
  }
}

bool RequestQueue::Write(const v1::ExecuteRequest& message, bool waits) {
  const auto written = waits ? std::make_shared<absl::Notification>() : nullptr;
  ++num_unwritten_;
  call_->Write(message, [self = shared_from_this(), written] {
    --self->num_unwritten_;
    ++self->num_written_;
    if (written != nullptr) written->Notify();
  });
  if (!waits) return false;
  // A daemon that is frozen must not hold the caller for ever, so then the rest waits in memory.
  while (!written->WaitForNotificationWithTimeout(absl::FromChrono(kCancelCheck))) {
    if (rpc_.IsUnresponsive()) return false;
  }
  return true;
}

}  // namespace daglane::client
