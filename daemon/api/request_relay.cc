#include "daemon/api/request_relay.h"

#include <deque>

#include "client/rpc/chunked_payload.h"
#include "core/value/error_value.h"

namespace daglane::daemon {

// Matches the responses to their requests. Thread-safe.
class RequestRelay::Responses {
 public:
  void Expect(const RequestPtr& request) {
    absl::ReleasableMutexLock lock(mutex_);
    if (ending_.ok()) return awaited_.push_back(request);
    const Value error = ToErrorValue(ending_);
    lock.Release();
    request->Refuse(error);
  }

  // One thread at a time calls it.
  void OnResponse(v1::ExecuteResponse next) {
    if (const absl::Status added = reader_.Add(std::move(next)); !added.ok()) return OnEnd(added);
    if (reader_.is_partway()) return;
    auto [response, attachment] = reader_.Take();
    absl::ReleasableMutexLock lock(mutex_);
    const auto found = std::ranges::find(awaited_, response.id(), [](const RequestPtr& each) {
      return each->is_unordered() ? each->id() : 0;
    });
    if (found == awaited_.end()) return;
    const RequestPtr request = response.is_step() ? *found : std::move(*found);
    if (!response.is_step()) awaited_.erase(found);
    lock.Release();
    request->Deliver({std::move(response), client::AttachmentOf(attachment)});
  }

  void OnEnd(const absl::Status& cause) {
    absl::ReleasableMutexLock lock(mutex_);
    ending_.Update(cause);
    const std::deque<RequestPtr> unanswered = std::exchange(awaited_, {});
    lock.Release();
    for (const RequestPtr& request : unanswered) request->Refuse(ToErrorValue(cause));
  }

  bool has_ended() const {
    const absl::MutexLock lock(mutex_);
    return !ending_.ok();
  }

 private:
  client::MessageReader<v1::ExecuteResponse> reader_;
  mutable absl::Mutex mutex_;
  std::deque<RequestPtr> awaited_ ABSL_GUARDED_BY(mutex_);
  absl::Status ending_ ABSL_GUARDED_BY(mutex_);
};

RequestRelay::RequestRelay(const Peer& holder, bool is_streamed, size_t max_inflight)
    : node_(holder.name()),
      max_inflight_(max_inflight),
      responses_(std::make_shared<Responses>()),
      call_(rpc::ClientCall::Start(
          holder.connection, is_streamed ? rpc::kExecuteStream : rpc::kExecute, std::nullopt,
          std::bind_front(&Responses::OnResponse, responses_),
          [responses = responses_, connection = holder.connection](const absl::Status& status) {
            responses->OnEnd(connection.StreamEnded(status));
          })) {}

bool RequestRelay::has_ended() const { return responses_->has_ended(); }

void RequestRelay::Forward(const RequestPtr& request, Callback on_sent) const {
  auto [message, attachment] = request->Forward();
  message.set_node(node_);
  responses_->Expect(request);
  for (client::AttachmentWriter chunks(client::AttachmentOf(attachment)); !chunks.done();) {
    call_->Write(message);
    message.Clear();
    chunks.Next(*message.mutable_chunk());
  }
  // A cancellation or a grant must not come between the chunks, and `on_sent` lets the caller send
  // one.
  call_->Write(message, [call = call_, request, on_sent = std::move(on_sent)]() mutable {
    auto stop = [call, id = request->id()](PendingRequest::Stop how) {
      v1::ExecuteRequest cancellation;
      cancellation.set_cancel(id);
      if (how == PendingRequest::Stop::kAlways && id != 0) call->Write(cancellation);
    };
    auto grant = [call, id = request->id()](uint32_t steps) {
      v1::ExecuteRequest granted;
      granted.set_id(id);
      granted.set_grant(steps);
      call->Write(granted);
    };
    request->SetControls({stop, grant});
    on_sent();
  });
  if (!request->is_streamed()) call_->WritesDone();
}

}  // namespace daglane::daemon
