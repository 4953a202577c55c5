#include "daemon/api/execute_stream.h"

#include <deque>

#include "client/rpc/chunked_payload.h"
#include "core/value/error_value.h"

namespace daglane::daemon {
namespace {

using Answer = PendingRequest::Answer;
using Stop = PendingRequest::Stop;

// One read and one write are under way at a time, each continued by its own callback. No callback
// runs with the mutex held.
class ExecuteStream : public std::enable_shared_from_this<ExecuteStream> {
 public:
  ExecuteStream(const std::shared_ptr<const RoutingContext>& routing, ServerCallPtr call,
                bool is_streamed)
      : call_(std::move(call)),
        router_(std::make_shared<RequestRouter>(routing, call_->reach())),
        is_streamed_(is_streamed) {}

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
    std::optional<Answer> answer;
  };

  // A callback that does nothing once the stream has gone.
  template <class Method, class... Bound>
  auto Weakly(Method method, Bound... bound) {
    return [weak = weak_from_this(), method, bound...](auto... arguments) {
      if (const auto self = weak.lock())
        std::invoke(method, self, bound..., std::move(arguments)...);
    };
  }

  void ReadNext() { call_->Read<v1::ExecuteRequest>(Weakly(&ExecuteStream::OnMessage)); }

  void OnMessage(std::optional<v1::ExecuteRequest> message) {
    if (!message) {
      return EndRequests(
          reader_.is_partway()
              ? absl::UnavailableError("the stream ended in the middle of an attachment")
          : is_streamed_ ? absl::OkStatus()
                         : BadArgument("the call has no request."));
    }
    if (!is_streamed_ && (message->attachment_size() != 0 || !message->chunk().empty()))
      return EndRequests(BadArgument("attachments need ExecuteStream."));
    if (is_streamed_ && message->cancel() != 0 && !reader_.is_partway()) {
      Cancel(message->cancel());
      return ReadNext();
    }
    if (const absl::Status added = reader_.Add(*std::move(message)); !added.ok())
      return EndRequests(added);
    reader_.is_partway() ? ReadNext() : StartRequest();
  }

  void StartRequest() {
    auto [message, attachment] = reader_.Take();
    const size_t call_bytes =
        message.has_call() ? message.ByteSizeLong() + message.attachment_size() : 0;
    absl::ReleasableMutexLock lock(mutex_);
    const auto request = std::make_shared<PendingRequest>(
        std::move(message), std::move(attachment), is_streamed_,
        Weakly(&ExecuteStream::OnAnswer, first_number_ + entries_.size()));
    entries_.push_back({request, call_bytes});
    call_bytes_ += call_bytes;
    if (is_over_) request->RequestStop(StopAtEnd());
    lock.Release();
    router_->Start(request, Weakly(&ExecuteStream::OnStarted));
  }

  void OnStarted(size_t useful_overlap) {
    if (!is_streamed_) return;
    absl::ReleasableMutexLock lock(mutex_);
    if (!HasRoom(useful_overlap)) {
      read_again_at_ = useful_overlap;
      return;
    }
    lock.Release();
    ReadNext();
  }

  bool HasRoom(size_t useful_overlap) const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return entries_.size() <= useful_overlap && call_bytes_ <= kMaxWaitingCallBytes;
  }

  // The call finishes with `status` once the requests so far have been answered.
  void EndRequests(const absl::Status& status) {
    absl::ReleasableMutexLock lock(mutex_);
    final_status_ = status;
    if (!entries_.empty()) return;
    lock.Release();
    call_->Finish(status);
  }

  void Cancel(uint64_t id) {
    const absl::MutexLock lock(mutex_);
    for (const Entry& entry : entries_) {
      if (entry.request->id() == id && !entry.answer) entry.request->RequestStop(Stop::kAlways);
    }
  }

  // Cancelling a unary call cancels its execution. The end of a stream only drops the results of
  // those that have started.
  Stop StopAtEnd() const { return is_streamed_ ? Stop::kIfWaiting : Stop::kAlways; }

  void StopUnanswered() {
    const absl::MutexLock lock(mutex_);
    is_over_ = true;
    for (const Entry& entry : entries_) {
      if (!entry.answer) entry.request->RequestStop(StopAtEnd());
    }
  }

  void OnAnswer(uint64_t number, Answer answer) {
    absl::ReleasableMutexLock lock(mutex_);
    Entry& entry = entries_[number - first_number_];
    if (number != first_number_) {
      entry.answer = std::move(answer);
      return;
    }
    entry.answer.emplace();
    lock.Release();
    is_streamed_ ? WriteAnswer(std::move(answer)) : FinishUnary(answer.response);
  }

  void FinishUnary(const v1::ExecuteResponse& response) const {
    if (response.has_error()) return call_->Finish(ToStatus(ErrorFromProto(response.error())));
    if (std::in_range<int>(response.ByteSizeLong())) return call_->FinishWith(response);
    call_->Finish(
        absl::ResourceExhaustedError("the outputs exceed 2 GiB, which needs ExecuteStream."));
  }

  // The answer is the first entry's, which stays in place until all of it has been written.
  void WriteAnswer(Answer answer) {
    answer.response.set_attachment_size(answer.attachment.size);
    chunks_ = client::AttachmentWriter(std::move(answer.attachment));
    call_->Write(answer.response, Weakly(&ExecuteStream::OnWritten));
  }

  void OnWritten() {
    if (call_->is_finishing()) return;
    absl::ReleasableMutexLock lock(mutex_);
    if (!chunks_.done()) {
      lock.Release();
      v1::ExecuteResponse chunk;
      chunks_.Next(*chunk.mutable_chunk());
      return call_->Write(chunk, Weakly(&ExecuteStream::OnWritten));
    }
    chunks_ = client::AttachmentWriter();
    call_bytes_ -= entries_.front().call_bytes;
    entries_.pop_front();
    ++first_number_;
    const bool reads = read_again_at_ && HasRoom(*read_again_at_);
    if (reads) read_again_at_.reset();
    std::optional<Answer> next;
    if (!entries_.empty() && entries_.front().answer) next = std::move(*entries_.front().answer);
    const std::optional<absl::Status> status = entries_.empty() ? final_status_ : std::nullopt;
    lock.Release();
    if (reads) ReadNext();
    if (next) WriteAnswer(*std::move(next));
    if (status) call_->Finish(*status);
  }

  const ServerCallPtr call_;
  const std::shared_ptr<RequestRouter> router_;
  const bool is_streamed_;
  // Only the chain of reads uses the first of these, and only the chain of writes the second.
  client::MessageReader<v1::ExecuteRequest> reader_;
  client::AttachmentWriter chunks_;

  absl::Mutex mutex_;
  // The requests whose answers have yet to be written, and the number of the first.
  std::deque<Entry> entries_ ABSL_GUARDED_BY(mutex_);
  uint64_t first_number_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t call_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  // While reading is paused, the number of entries at which it goes on.
  std::optional<size_t> read_again_at_ ABSL_GUARDED_BY(mutex_);
  std::optional<absl::Status> final_status_ ABSL_GUARDED_BY(mutex_);
  bool is_over_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

void ServeExecute(const std::shared_ptr<const RoutingContext>& routing, const ServerCallPtr& call) {
  std::make_shared<ExecuteStream>(routing, call, /*is_streamed=*/false)->Begin();
}

void ServeExecuteStream(const std::shared_ptr<const RoutingContext>& routing,
                        const ServerCallPtr& call) {
  std::make_shared<ExecuteStream>(routing, call, /*is_streamed=*/true)->Begin();
}

}  // namespace daglane::daemon
