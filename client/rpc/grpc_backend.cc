#include "client/rpc/grpc_backend.h"

#include <atomic>
#include <deque>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/notification.h"
#include "client/rpc/chunked_payload.h"
#include "client/rpc/client_call.h"
#include "core/base/cancellation.h"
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
  OutputQueues(size_t num_outputs, std::shared_ptr<Doorbell> doorbell)
      : doorbell_(std::move(doorbell)), lengths_(num_outputs), queues_(num_outputs) {}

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
    for (int i = 0; i < std::ssize(queues_); ++i) {
      queues_[i].push_back(make(i));
      ++lengths_[i];
    }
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
  // What Expect was given for each request that has no answer yet.
  std::deque<Value> awaited_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::deque<Value>> queues_ ABSL_GUARDED_BY(mutex_);
  Value ended_ ABSL_GUARDED_BY(mutex_);
  bool is_closing_ ABSL_GUARDED_BY(mutex_) = false;
};

class GrpcBackend final : public FeederBackend {
 public:
  GrpcBackend(DaemonStub rpc, RequestWriter write_request, std::shared_ptr<OutputQueues> outputs)
      : rpc_(std::move(rpc)),
        write_request_(std::move(write_request)),
        outputs_(std::move(outputs)),
        call_(rpc::ClientCall::Start(
            rpc_.connection(), rpc::kExecuteStream, std::nullopt,
            std::bind_front(&OutputQueues::OnResponse, outputs_),
            [outputs = outputs_, connection = rpc_.connection()](const absl::Status& status) {
              outputs->OnEnd(connection.StreamEnded(status));
            })) {}

  ~GrpcBackend() override { call_->Cancel(); }

  Pace pace() const override { return Pace::kSlow; }
  bool broken() const override { return outputs_->has_ended(); }
  bool CanSend() override { return true; }

  void Send(std::span<Value> inputs, Deadline deadline) override {
    v1::ExecuteRequest request;
    request.set_id(++sent_);
    if (deadline != kNever)
      request.set_deadline_seconds(
          std::max(std::chrono::duration<double>(deadline - Clock::now()).count(), 0.0));
    Attachment attachment;
    const Value refusal = CatchErrors(
        [&] { return ToErrorValue(write_request_(inputs, {.attachment = &attachment}, request)); });
    if (!outputs_->Expect(refusal)) return call_->Cancel();
    if (IsError(refusal)) return;
    request.set_attachment_size(attachment.size);
    bool waits = WriteAndWait(request);
    v1::ExecuteRequest chunk;
    for (AttachmentWriter chunks(std::move(attachment)); !chunks.done();) {
      chunks.Next(*chunk.mutable_chunk());
      if (waits) {
        waits = WriteAndWait(chunk);
      } else {
        call_->Write(chunk);
      }
    }
  }

  void Cancel(uint64_t execution) override {
    v1::ExecuteRequest request;
    request.set_cancel(execution + 1);
    call_->Write(request);
  }

  Value Borrow(size_t /*input*/, DType dtype, Dims shape) override {
    return BorrowOrAllocate(nullptr, dtype, shape);
  }

  bool Arrived(size_t output) const override { return outputs_->Arrived(output); }
  Value Take(size_t output) override { return outputs_->Take(output); }

  void Interrupt() override {
    outputs_->BeginClosing();
    call_->Cancel();
  }

 private:
  // Waiting keeps the caller from running far ahead of the daemon. A daemon that is frozen must not
  // hold the caller for ever, so then this returns false, and the request waits in memory.
  bool WriteAndWait(const v1::ExecuteRequest& request) const {
    const auto written = std::make_shared<absl::Notification>();
    call_->Write(request, [written] { written->Notify(); });
    while (!written->WaitForNotificationWithTimeout(absl::FromChrono(kCancelCheck))) {
      if (rpc_.IsUnresponsive()) return false;
    }
    return true;
  }

  const DaemonStub rpc_;
  const RequestWriter write_request_;
  const std::shared_ptr<OutputQueues> outputs_;
  const std::shared_ptr<rpc::ClientCall> call_;
  uint64_t sent_ = 0;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Feeder>> FeedThroughStream(Signature signature,
                                                          const DaemonStub& rpc,
                                                          RequestWriter write_request) {
  ASSIGN_OR_RETURN(const std::shared_ptr<Doorbell> doorbell, Doorbell::Create());
  auto backend = std::make_unique<GrpcBackend>(
      rpc, std::move(write_request),
      std::make_shared<OutputQueues>(signature.outputs.size(), doorbell));
  return Feeder::Create(std::move(signature), std::move(backend), doorbell);
}

}  // namespace daglane::client
