#include "client/rpc/grpc_backend.h"

#include <atomic>
#include <deque>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "client/rpc/chunked_payload.h"
#include "client/rpc/request_queue.h"
#include "core/value/error_value.h"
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
class OutputQueues {
 public:
  OutputQueues(size_t num_outputs, std::shared_ptr<Doorbell> doorbell,
               std::shared_ptr<SubmissionOrder::Source> source)
      : doorbell_(std::move(doorbell)),
        lengths_(num_outputs),
        source_(std::move(source)),
        queues_(num_outputs) {}

  // Call for each request. `refusal` is null, or the error for which it is not being sent. Returns
  // false if the stream has ended, and so has failed the request already.
  bool Expect(Value refusal) {
    const absl::MutexLock lock(mutex_);
    awaited_.push_back(std::move(refusal));
    DeliverFailures();
    return !IsError(ended_);
  }

  // One thread at a time calls it.
  void OnResponse(v1::ExecuteResponse next) {
    const absl::Status added = reader_.Add(std::move(next));
    if (!added.ok()) return OnEnd(added);
    if (reader_.is_partway()) return;
    const auto [response, attachment] = reader_.Take();
    const absl::MutexLock lock(mutex_);
    if (awaited_.empty()) return;
    Deliver([&](int index) { return OutputOf(response, index, attachment); });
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

  bool Arrived(size_t output) const { return lengths_[output] != 0; }

  Value Take(size_t output) {
    const absl::MutexLock lock(mutex_);
    Value value = std::move(queues_[output].front());
    queues_[output].pop_front();
    --lengths_[output];
    return value;
  }

 private:
  // Answers the oldest request.
  void Deliver(absl::FunctionRef<Value(int)> make) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    bool has_failed = false;
    for (int i = 0; i < std::ssize(queues_); ++i) {
      has_failed |= IsError(queues_[i].emplace_back(make(i)));
    }
    if (source_ != nullptr) source_->Finish(1, has_failed);
    for (std::atomic<size_t>& length : lengths_) ++length;
    awaited_.pop_front();
    doorbell_->Ring();
  }

  // Answers the oldest requests for as long as the daemon will not.
  void DeliverFailures() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    while (!awaited_.empty() && (IsError(awaited_.front()) || IsError(ended_))) {
      Deliver([error = IsError(awaited_.front()) ? awaited_.front() : ended_](int /*output*/) {
        return error;
      });
    }
  }

  const std::shared_ptr<Doorbell> doorbell_;
  MessageReader<v1::ExecuteResponse> reader_;
  std::vector<std::atomic<size_t>> lengths_;

  mutable absl::Mutex mutex_;
  std::shared_ptr<SubmissionOrder::Source> source_ ABSL_GUARDED_BY(mutex_);
  // What Expect was given for each request that has no answer yet.
  std::deque<Value> awaited_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::deque<Value>> queues_ ABSL_GUARDED_BY(mutex_);
  Value ended_ ABSL_GUARDED_BY(mutex_);
  bool is_closing_ ABSL_GUARDED_BY(mutex_) = false;
};

class GrpcBackend final : public FeederBackend {
 public:
  GrpcBackend(RequestWriter write_request, std::shared_ptr<SubmissionOrder::Source> source,
              std::shared_ptr<RequestQueue> requests, std::shared_ptr<OutputQueues> outputs)
      : write_request_(std::move(write_request)),
        source_(std::move(source)),
        requests_(std::move(requests)),
        outputs_(std::move(outputs)) {}

  ~GrpcBackend() override { requests_->Cancel(); }

  Pace pace() const override { return Pace::kSlow; }
  bool broken() const override { return outputs_->has_ended(); }
  bool IsDelivered() const override { return requests_->IsDelivered() || broken(); }
  bool CanSend() override { return true; }

  void Send(std::span<Value> inputs, Deadline deadline, const Ticket* /*ticket*/) override {
    SubmissionOrder::Turn turn = source_->Submit();
    v1::ExecuteRequest request;
    request.set_id(turn.ticket.number);
    Attachment attachment;
    const Value refusal = CatchErrors(
        [&] { return ToErrorValue(write_request_(inputs, {.attachment = &attachment}, request)); });
    if (!outputs_->Expect(refusal)) return requests_->Cancel();
    if (IsError(refusal)) return;
    // An actor counts every call, since a later ticket may list it.
    if (request.has_call() || !turn.ticket.precedents.empty())
      turn.ticket.AppendTo(*request.mutable_ticket());
    requests_->Send(std::move(request), std::move(attachment), deadline, std::move(turn.gate));
  }

  void Cancel(uint64_t execution) override { requests_->SendCancel(execution + 1); }

  Value Borrow(size_t /*input*/, DType dtype, Dims shape) override {
    return BorrowOrAllocate(nullptr, dtype, shape);
  }

  bool Arrived(size_t output) const override { return outputs_->Arrived(output); }
  Value Take(size_t output) override { return outputs_->Take(output); }

  void Interrupt() override {
    outputs_->BeginClosing();
    requests_->Cancel();
  }

 private:
  const RequestWriter write_request_;
  const std::shared_ptr<SubmissionOrder::Source> source_;
  const std::shared_ptr<RequestQueue> requests_;
  const std::shared_ptr<OutputQueues> outputs_;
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
  const auto joined =
      std::make_shared<SubmissionOrder::Source>(std::move(order), std::move(source));
  const auto outputs = std::make_shared<OutputQueues>(signature.outputs.size(), doorbell, joined);
  requests->Connect(
      rpc::ClientCall::Start(rpc.connection(), rpc::kExecuteStream, std::nullopt,
                             std::bind_front(&OutputQueues::OnResponse, outputs),
                             [outputs, connection = rpc.connection()](const absl::Status& status) {
                               outputs->OnEnd(connection.StreamEnded(status));
                             }));
  return Feeder::Create(
      std::move(signature),
      std::make_unique<GrpcBackend>(std::move(write_request), joined, requests, outputs), doorbell);
}

}  // namespace daglane::client
