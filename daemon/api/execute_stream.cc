#include "daemon/api/execute_stream.h"

#include <deque>
#include <map>
#include <ranges>

#include "client/rpc/chunked_payload.h"
#include "core/value/error_value.h"
#include "daemon/api/auth.h"

namespace daglane::daemon {
namespace {

using Answer = PendingRequest::Answer;
using Stop = PendingRequest::Stop;

enum class Rpc { kExecute, kExecuteStream, kStream };

// One read and one write are under way at a time, each continued by its own callback. No callback
// runs with the mutex held.
class ExecuteStream : public std::enable_shared_from_this<ExecuteStream> {
 public:
  ExecuteStream(const std::shared_ptr<const RoutingContext>& routing, ServerCallPtr call, Role role,
                Rpc rpc)
      : call_(std::move(call)),
        router_(std::make_shared<RequestRouter>(routing, call_->reach())),
        role_(role),
        rpc_(rpc) {}

  void Begin() {
    // This keeps the stream alive for as long as the call lasts.
    call_->WhenOver([self = shared_from_this()] { self->StopUnanswered(); });
    ReadNext();
  }

 private:
  struct Entry {
    RequestPtr request;
    // Its size if it is a call. A graph's max_inflight bounds its executions.
    size_t call_bytes = 0;
    bool is_answered = false;
    // It waits here for the answers to earlier requests, unless its own is unordered.
    std::optional<Answer> answer;
  };

  struct Outgoing {
    uint64_t number;
    Answer answer;
  };

  // The answer that is being written.
  struct Writing {
    uint64_t number;
    bool is_step;
  };

  bool has_many_requests() const { return rpc_ == Rpc::kExecuteStream; }

  void ReadNext() { call_->Read<v1::ExecuteRequest>(Weakly(this, &ExecuteStream::OnMessage)); }

  void OnMessage(std::optional<v1::ExecuteRequest> message) {
    if (!message) {
      return EndRequests(
          reader_.is_partway()
              ? absl::UnavailableError("the stream ended in the middle of an attachment")
          : has_many_requests() ? absl::OkStatus()
                                : BadArgument("the call has no request."));
    }
    if (!has_many_requests() && (message->attachment_size() != 0 || !message->chunk().empty()))
      return EndRequests(BadArgument("attachments need ExecuteStream."));
    if (has_many_requests() && (message->cancel() != 0 || message->grant() != 0) &&
        !reader_.is_partway()) {
      Control(*message);
      return ReadNext();
    }
    if (const absl::Status added = reader_.Add(*std::move(message)); !added.ok())
      return EndRequests(added);
    reader_.is_partway() ? ReadNext() : StartRequest();
  }

  void StartRequest() {
    auto [message, attachment] = reader_.Take();
    if (role_ == Role::kExecutor) {
      if (message.has_call()) return EndRequests(absl::PermissionDeniedError(kExecuteOnly));
      message.set_execute_only(true);
      // A ticket could make an actor wait for ever.
      message.clear_ticket();
    }
    if (rpc_ == Rpc::kStream) {
      message.set_id(1);
      message.set_unordered(true);
      message.set_wants_steps(true);
      message.set_without_attachments(true);
    }
    const size_t call_bytes =
        message.has_call() ? message.ByteSizeLong() + message.attachment_size() : 0;
    absl::ReleasableMutexLock lock(mutex_);
    const auto request = std::make_shared<PendingRequest>(
        std::move(message), std::move(attachment), rpc_ != Rpc::kExecute, client_,
        Weakly(this, &ExecuteStream::OnAnswer, next_number_));
    relays_steps_ |=
        request->wants_steps() && role_ == Role::kOwner && call_->reach() == Reach::kThisNode;
    if (!request->is_unordered()) ordered_.push_back(next_number_);
    entries_[next_number_++] = {request, call_bytes};
    call_bytes_ += call_bytes;
    if (is_over_) request->RequestStop(StopAtEnd(*request));
    lock.Release();
    router_->Start(request, Weakly(this, &ExecuteStream::OnStarted));
  }

  void OnStarted(size_t useful_overlap) {
    if (!has_many_requests()) return;
    absl::ReleasableMutexLock lock(mutex_);
    if (!HasRoom(useful_overlap)) {
      read_again_at_ = useful_overlap;
      return;
    }
    lock.Release();
    ReadNext();
  }

  bool HasRoom(size_t useful_overlap) const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    // A daemon that relays steps bounds its own requests, and its grants must not wait behind one.
    return (relays_steps_ || entries_.size() <= useful_overlap) &&
           call_bytes_ <= kMaxWaitingCallBytes;
  }

  // The call finishes with `status` once the requests so far have been answered.
  void EndRequests(const absl::Status& status) {
    absl::ReleasableMutexLock lock(mutex_);
    final_status_ = status;
    if (!entries_.empty()) return;
    lock.Release();
    call_->Finish(status);
  }

  // Carries out a cancellation or a grant.
  void Control(const v1::ExecuteRequest& message) {
    const absl::MutexLock lock(mutex_);
    const uint64_t id = message.cancel() != 0 ? message.cancel() : message.id();
    for (const Entry& entry : std::views::values(entries_)) {
      if (entry.request->id() != id || entry.is_answered) continue;
      message.cancel() != 0 ? entry.request->RequestStop(Stop::kAlways)
                            : entry.request->Grant(message.grant());
    }
  }

  // Cancelling a call with one request cancels its execution. The end of ExecuteStream only drops
  // the results of those that have started, unless they asked for steps.
  Stop StopAtEnd(const PendingRequest& request) const {
    return has_many_requests() && !request.wants_steps() ? Stop::kIfWaiting : Stop::kAlways;
  }

  void StopUnanswered() {
    const absl::MutexLock lock(mutex_);
    is_over_ = true;
    for (const Entry& entry : std::views::values(entries_)) {
      if (!entry.is_answered) entry.request->RequestStop(StopAtEnd(*entry.request));
    }
  }

  void OnAnswer(uint64_t number, Answer answer) {
    absl::ReleasableMutexLock lock(mutex_);
    Entry& entry = entries_.at(number);
    entry.is_answered = !answer.response.is_step();
    if (entry.request->is_unordered()) {
      outgoing_.emplace_back(number, std::move(answer));
    } else {
      entry.answer = std::move(answer);
    }
    for (; !ordered_.empty() && entries_.at(ordered_.front()).answer; ordered_.pop_front())
      outgoing_.emplace_back(ordered_.front(), *std::move(entries_.at(ordered_.front()).answer));
    std::optional<Answer> next = writing_ ? std::nullopt : TakeOutgoing();
    lock.Release();
    if (next) WriteAnswer(*std::move(next));
  }

  std::optional<Answer> TakeOutgoing() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    writing_.reset();
    if (outgoing_.empty()) return std::nullopt;
    Outgoing next = std::move(outgoing_.front());
    outgoing_.pop_front();
    writing_ = {next.number, next.answer.response.is_step()};
    return std::move(next.answer);
  }

  // An error ends it, and so does the last response, which has outputs only if the graph does not
  // stream.
  void WriteStep(v1::ExecuteResponse& response) {
    const auto failed = std::ranges::find_if(response.outputs(), &v1::Output::has_error);
    if (failed != response.outputs().end()) *response.mutable_error() = failed->error();
    if (response.has_error()) return FinishUnary(response);
    const bool is_last = !response.is_step();
    response.clear_id();
    response.clear_is_step();
    response.clear_ends_steps();
    if (!is_last) return call_->Write(response, Weakly(this, &ExecuteStream::OnWritten));
    auto is_skipped = [](const v1::Output& output) { return output.value().skipped(); };
    std::ranges::all_of(response.outputs(), is_skipped) ? call_->Finish(absl::OkStatus())
                                                        : FinishUnary(response);
  }

  void FinishUnary(const v1::ExecuteResponse& response) const {
    if (response.has_error()) return call_->Finish(ToStatus(ErrorFromProto(response.error())));
    if (std::in_range<int>(response.ByteSizeLong())) return call_->FinishWith(response);
    call_->Finish(
        absl::ResourceExhaustedError("the outputs exceed 2 GiB, which needs ExecuteStream."));
  }

  // Its entry stays in place until all of it has been written.
  void WriteAnswer(Answer answer) {
    if (rpc_ == Rpc::kExecute) return FinishUnary(answer.response);
    if (rpc_ == Rpc::kStream) return WriteStep(answer.response);
    answer.response.set_attachment_size(answer.attachment.size);
    chunks_ = client::AttachmentWriter(std::move(answer.attachment));
    call_->Write(answer.response, Weakly(this, &ExecuteStream::OnWritten));
  }

  void OnWritten() {
    if (call_->is_finishing()) return;
    absl::ReleasableMutexLock lock(mutex_);
    if (!chunks_.done()) {
      lock.Release();
      v1::ExecuteResponse chunk;
      chunks_.Next(*chunk.mutable_chunk());
      return call_->Write(chunk, Weakly(this, &ExecuteStream::OnWritten));
    }
    chunks_ = client::AttachmentWriter();
    const auto entry = entries_.find(writing_->number);
    if (!writing_->is_step) {
      call_bytes_ -= entry->second.call_bytes;
      entries_.erase(entry);
    } else if (rpc_ == Rpc::kStream) {
      entry->second.request->Grant(1);
    }
    const bool reads = read_again_at_ && HasRoom(*read_again_at_);
    if (reads) read_again_at_.reset();
    std::optional<Answer> next = TakeOutgoing();
    const std::optional<absl::Status> status = entries_.empty() ? final_status_ : std::nullopt;
    lock.Release();
    if (reads) ReadNext();
    if (next) WriteAnswer(*std::move(next));
    if (status) call_->Finish(*status);
  }

  const ServerCallPtr call_;
  const std::shared_ptr<RequestRouter> router_;
  const Role role_;
  const Rpc rpc_;
  const uint64_t client_ = ExecutionQueue::NewClientId();
  // Only the chain of reads uses the first of these, and only the chain of writes the second.
  client::MessageReader<v1::ExecuteRequest> reader_;
  client::AttachmentWriter chunks_;

  absl::Mutex mutex_;
  // The requests whose answers have yet to be written, by number.
  std::map<uint64_t, Entry> entries_ ABSL_GUARDED_BY(mutex_);
  uint64_t next_number_ ABSL_GUARDED_BY(mutex_) = 0;
  // Those of them whose answers must keep their order, and have yet to join `outgoing_`.
  std::deque<uint64_t> ordered_ ABSL_GUARDED_BY(mutex_);
  std::deque<Outgoing> outgoing_ ABSL_GUARDED_BY(mutex_);
  std::optional<Writing> writing_ ABSL_GUARDED_BY(mutex_);
  size_t call_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  // While reading is paused, the number of entries at which it goes on.
  std::optional<size_t> read_again_at_ ABSL_GUARDED_BY(mutex_);
  std::optional<absl::Status> final_status_ ABSL_GUARDED_BY(mutex_);
  bool relays_steps_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_over_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

void ServeExecute(const std::shared_ptr<const RoutingContext>& routing, Role role,
                  const ServerCallPtr& call) {
  std::make_shared<ExecuteStream>(routing, call, role, Rpc::kExecute)->Begin();
}

void ServeExecuteStream(const std::shared_ptr<const RoutingContext>& routing, Role role,
                        const ServerCallPtr& call) {
  std::make_shared<ExecuteStream>(routing, call, role, Rpc::kExecuteStream)->Begin();
}

void ServeStream(const std::shared_ptr<const RoutingContext>& routing, Role role,
                 const ServerCallPtr& call) {
  std::make_shared<ExecuteStream>(routing, call, role, Rpc::kStream)->Begin();
}

}  // namespace daglane::daemon
