#include "client/rpc/grpc_backend.h"

#include <map>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "client/rpc/chunked_payload.h"
#include "client/rpc/request_queue.h"
#include "core/value/error_value.h"
#include "feeder/delivery_queue.h"
#include "feeder/open_requests.h"
#include "feeder/stream_item.h"
#include "transport/channel.h"

namespace daglane::client {
namespace {

Value OutputOf(const v1::ExecuteResponse& response, int index, const Value& attachment) {
  if (response.has_error()) return ErrorFromProto(response.error());
  if (index >= response.outputs_size())
    return ToErrorValue(absl::InternalError("the daemon's response lacks an output"));
  const v1::Output& output = response.outputs(index);
  if (output.has_error()) return ErrorFromProto(output.error());
  return CatchErrors([&] { return ValueOrError(FromProto(output.value(), attachment)); });
}

// The outputs that gRPC's threads have received and the feeder has yet to take. Thread-safe.
class OutputQueue {
 public:
  OutputQueue(const Signature& signature, std::shared_ptr<Doorbell> doorbell,
              std::shared_ptr<SubmissionOrder::Source> source)
      : num_outputs_(static_cast<int>(signature.outputs.size())),
        is_ordered_(signature.is_ordered),
        is_actor_(signature.is_actor),
        doorbell_(std::move(doorbell)),
        source_(std::move(source)) {}

  // Call for each request. `refusal` is null, or the error for which it is not being sent. Returns
  // false if the stream has ended, and so has failed the request already.
  bool Expect(const Value& refusal) {
    const absl::MutexLock lock(mutex_);
    const uint64_t request = unanswered_.Add();
    if (IsError(refusal)) refusals_[request] = refusal;
    DeliverFailures();
    return !IsError(ended_);
  }

  // One thread at a time calls it.
  void OnResponse(v1::ExecuteResponse next) {
    const absl::Status added = reader_.Add(std::move(next));
    if (!added.ok()) return OnEnd(added);
    if (reader_.is_partway()) return;
    const auto [response, attachment] = reader_.Take();
    std::vector<Value> outputs(num_outputs_);
    for (int i = 0; i < num_outputs_; ++i) outputs[i] = OutputOf(response, i, attachment);
    const absl::MutexLock lock(mutex_);
    const uint64_t request = response.id() != 0 ? response.id() - 1 : unanswered_.oldest();
    if (response.is_step()) {
      unanswered_.NoteItem(request);
      ReportFinished(0);
      const auto error = std::ranges::find_if(outputs, IsError);
      return Deliver(0, {request, /*is_item=*/true},
                     error != outputs.end() ? *error : ItemOf(outputs));
    }
    // A call's result shows that the calls before it have started, which is all that the order
    // asks.
    Answer(request, std::move(outputs), is_actor_ && !response.has_error() ? request + 1 : 0);
    DeliverFailures();
  }

  void OnEnd(const absl::Status& cause) {
    const absl::MutexLock lock(mutex_);
    if (is_closing_ || IsError(ended_)) return;
    ended_ = ToErrorValue(cause);
    DeliverFailures();
  }

  // The feeder has a better error to give than the end of the stream.
  void BeginClosing() {
    const absl::MutexLock lock(mutex_);
    is_closing_ = true;
    // gRPC may hold this object for a while, but the source leaves the order with the backend.
    source_.reset();
  }

  bool has_ended() const {
    const absl::MutexLock lock(mutex_);
    return IsError(ended_);
  }

  bool is_down() const { return is_down_; }
  bool is_ordered() const { return is_ordered_; }
  const DeliveryQueue& deliveries() const { return deliveries_; }
  Value Take(ResultTag& tag) {
    const absl::MutexLock lock(mutex_);
    return deliveries_.Take(tag);
  }

 private:
  void Deliver(size_t output, ResultTag tag, Value value) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    deliveries_.Add(output, tag, std::move(value));
    doorbell_->Ring();
  }

  void ReportFinished(uint64_t known) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const bool failed = failed_up_to_ > unanswered_.finished();
    const uint64_t count = unanswered_.TakeFinished(known);
    if (source_ != nullptr) source_->Finish(count, failed);
  }

  void Answer(uint64_t request, std::vector<Value> outputs, uint64_t known)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (!unanswered_.NoteAnswer(request)) return;
    if (std::ranges::any_of(outputs, IsError)) failed_up_to_ = std::max(failed_up_to_, request + 1);
    is_down_ = IsError(outputs[0]) && UnpackError(outputs[0]).code == ErrorCode::kActorDied;
    ReportFinished(known);
    for (size_t i = 0; i < outputs.size(); ++i) Deliver(i, {request}, std::move(outputs[i]));
  }

  // Answers the requests that the daemon will not, as far as their order allows.
  void DeliverFailures() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    while (!unanswered_.empty()) {
      const auto refused = refusals_.begin();
      if (refused != refusals_.end() && (!is_ordered_ || refused->first == unanswered_.oldest())) {
        Answer(refused->first, std::vector(num_outputs_, refused->second), 0);
        refusals_.erase(refused);
      } else if (IsError(ended_)) {
        Answer(unanswered_.oldest(), std::vector(num_outputs_, ended_), 0);
      } else {
        return;
      }
    }
  }

  const int num_outputs_;
  const bool is_ordered_;
  const bool is_actor_;
  const std::shared_ptr<Doorbell> doorbell_;
  MessageReader<v1::ExecuteResponse> reader_;
  std::atomic<bool> is_down_ = false;

  mutable absl::Mutex mutex_;
  DeliveryQueue deliveries_;
  std::shared_ptr<SubmissionOrder::Source> source_ ABSL_GUARDED_BY(mutex_);
  OpenRequests unanswered_ ABSL_GUARDED_BY(mutex_);
  // By request, the errors that Expect was given.
  std::map<uint64_t, Value> refusals_ ABSL_GUARDED_BY(mutex_);
  // One more than the latest request that has failed.
  uint64_t failed_up_to_ ABSL_GUARDED_BY(mutex_) = 0;
  Value ended_ ABSL_GUARDED_BY(mutex_);
  bool is_closing_ ABSL_GUARDED_BY(mutex_) = false;
};

class GrpcBackend final : public FeederBackend {
 public:
  GrpcBackend(RequestWriter write_request, std::shared_ptr<SubmissionOrder::Source> source,
              std::shared_ptr<RequestQueue> requests, std::shared_ptr<OutputQueue> outputs)
      : write_request_(std::move(write_request)),
        source_(std::move(source)),
        requests_(std::move(requests)),
        outputs_(std::move(outputs)) {}

  ~GrpcBackend() override { requests_->Cancel(); }

  Pace pace() const override { return Pace::kSlow; }
  bool broken() const override { return outputs_->has_ended(); }
  bool IsDelivered() const override { return requests_->IsDelivered() || broken(); }
  bool is_down() const override { return outputs_->is_down() || broken(); }
  uint64_t source() const override { return source_->id(); }
  bool CanSend() override { return true; }

  void Send(std::span<Value> inputs, const Submission& submission) override {
    SubmissionOrder::Turn turn = source_->Submit();
    v1::ExecuteRequest request;
    request.set_id(turn.ticket.number);
    request.set_unordered(!outputs_->is_ordered());
    request.set_wants_steps(submission.wants_items);
    Attachment attachment;
    const Value refusal = CatchErrors(
        [&] { return ToErrorValue(write_request_(inputs, {.attachment = &attachment}, request)); });
    if (!outputs_->Expect(refusal)) return requests_->Cancel();
    if (IsError(refusal)) return;
    requests_->Send(std::move(request), std::move(attachment), submission.deadline,
                    std::move(turn));
  }

  void Cancel(uint64_t request) override { requests_->SendCancel(request + 1); }
  void Grant(uint64_t request, uint32_t items) override {
    requests_->SendGrant(request + 1, items);
  }

  Value Borrow(size_t /*input*/, DType dtype, Dims shape) override {
    return BorrowOrAllocate(nullptr, dtype, shape);
  }

  bool Arrived(size_t output) const override { return outputs_->deliveries().HasNext(output); }
  Value Take(size_t /*output*/, ResultTag& tag) override { return outputs_->Take(tag); }

  void Interrupt() override {
    outputs_->BeginClosing();
    requests_->Cancel();
  }

 private:
  const RequestWriter write_request_;
  const std::shared_ptr<SubmissionOrder::Source> source_;
  const std::shared_ptr<RequestQueue> requests_;
  const std::shared_ptr<OutputQueue> outputs_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Feeder>> FeedThroughStream(Signature signature,
                                                          const DaemonStub& rpc,
                                                          RequestWriter write_request,
                                                          std::shared_ptr<SubmissionOrder> order,
                                                          SubmissionOrder::Source::Options source) {
  ASSIGN_OR_RETURN(const std::shared_ptr<Doorbell> doorbell, Doorbell::Create());
  // A daemon stops reading calls while too many wait, and that must not hold up their caller.
  const auto requests =
      std::make_shared<RequestQueue>(rpc, /*waits_for_writes=*/!signature.is_actor);
  source.on_released = [weak = std::weak_ptr(requests)] {
    if (const std::shared_ptr<RequestQueue> queue = weak.lock()) queue->SendReleased();
  };
  source.outflow = [weak = std::weak_ptr(requests)] {
    const std::shared_ptr<RequestQueue> queue = weak.lock();
    return queue != nullptr ? queue->outflow() : SubmissionOrder::Outflow();
  };
  const auto joined =
      std::make_shared<SubmissionOrder::Source>(std::move(order), std::move(source));
  const auto outputs = std::make_shared<OutputQueue>(signature, doorbell, joined);
  requests->Connect(
      rpc::ClientCall::Start(rpc.connection(), rpc::kExecuteStream, std::nullopt,
                             std::bind_front(&OutputQueue::OnResponse, outputs),
                             [outputs, connection = rpc.connection()](const absl::Status& status) {
                               outputs->OnEnd(connection.StreamEnded(status));
                             }));
  return Feeder::Create(
      std::move(signature),
      std::make_unique<GrpcBackend>(std::move(write_request), joined, requests, outputs), doorbell);
}

}  // namespace daglane::client
