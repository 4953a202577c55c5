#include "client/rpc/grpc_backend.h"

#include <atomic>
#include <deque>
#include <mutex>
#include <thread>

#include "client/rpc/chunked_payload.h"
#include "core/value/error_value.h"
#include "transport/channel.h"

namespace daglane::client {
namespace {

class GrpcBackend final : public FeederBackend {
 public:
  GrpcBackend(std::unique_ptr<ExecuteStream> stream, RequestWriter write_request,
              size_t num_outputs, std::shared_ptr<Doorbell> doorbell)
      : stream_(std::move(stream)),
        write_request_(std::move(write_request)),
        doorbell_(std::move(doorbell)),
        outputs_(num_outputs),
        reader_([this] { ReadResponses(); }) {}

  ~GrpcBackend() override { stream_->Cancel(); }

  Pace pace() const override { return Pace::kSlow; }

  bool broken() const override {
    const std::scoped_lock lock(mutex_);
    return IsError(ended_);
  }

  bool CanSend() override { return true; }

  void Send(std::span<Value> inputs, Deadline deadline) override {
    v1::ExecuteRequest request;
    request.set_id(++sent_);
    if (deadline != kNever)
      request.set_deadline_seconds(
          std::max(std::chrono::duration<double>(deadline - Clock::now()).count(), 0.0));
    Attachment attachment;
    Value refusal = CatchErrors(
        [&] { return ToErrorValue(write_request_(inputs, {.attachment = &attachment}, request)); });
    const bool refused = IsError(refusal);
    {
      const std::scoped_lock lock(mutex_);
      awaited_.push_back(std::move(refusal));
      DeliverFailures();
    }
    // If the write fails, so does the reader's next read, which then accounts for this request.
    if (!refused) {
      WriteWithAttachment(request, attachment,
                          [&](const auto& message) { return stream_->Write(message); });
    }
  }

  void Cancel(uint64_t execution) override {
    v1::ExecuteRequest request;
    request.set_cancel(execution + 1);
    stream_->Write(request);
  }

  Value Borrow(size_t /*input*/, DType dtype, Dims shape) override {
    return BorrowOrAllocate(nullptr, dtype, shape);
  }

  bool Arrived(size_t output) const override { return outputs_[output].waiting != 0; }

  Value Take(size_t output) override {
    const std::scoped_lock lock(mutex_);
    Queue& queue = outputs_[output];
    Value value = std::move(queue.values.front());
    queue.values.pop_front();
    --queue.waiting;
    return value;
  }

  void Interrupt() override {
    interrupted_ = true;
    stream_->Cancel();
  }

 private:
  struct Queue {
    std::deque<Value> values;
    std::atomic<size_t> waiting = 0;
  };

  static Value OutputOf(const v1::ExecuteResponse& response, int index, const Value& attachment) {
    if (response.has_error()) return ErrorFromProto(response.error());
    if (index >= response.outputs_size()) {
      return ToErrorValue(absl::InternalError("the daemon's response lacks an output"));
    }
    const v1::Output& output = response.outputs(index);
    if (output.has_error()) return ErrorFromProto(output.error());
    return ValueOrError(FromProto(output.value(), attachment));
  }

  void ReadResponses() {
    auto read = [this](v1::ExecuteResponse* message) { return stream_->Read(message); };
    absl::Status fault;
    for (v1::ExecuteResponse response; fault.ok() && read(&response);) {
      const absl::StatusOr<Value> attachment = ReadAttachment(response, read);
      fault = attachment.status();
      const std::scoped_lock lock(mutex_);
      if (!fault.ok() || awaited_.empty()) break;
      Deliver([&](int index) { return OutputOf(response, index, *attachment); });
      DeliverFailures();
    }
    if (!fault.ok()) stream_->Cancel();
    fault.Update(stream_->Finish());
    // The feeder is closing, and has a better reason to give.
    if (interrupted_) return;
    const std::scoped_lock lock(mutex_);
    ended_ = ToErrorValue(fault);
    DeliverFailures();
  }

  // Answers the oldest request. These two require `mutex_`.
  template <class Make>
  void Deliver(const Make& make) {
    for (int i = 0; i < std::ssize(outputs_); ++i) {
      outputs_[i].values.push_back(make(i));
      ++outputs_[i].waiting;
    }
    awaited_.pop_front();
    doorbell_->Ring();
  }

  // Answers the oldest requests for as long as the daemon will not.
  void DeliverFailures() {
    while (!awaited_.empty() && (IsError(awaited_.front()) || IsError(ended_))) {
      Deliver([&](int) { return IsError(awaited_.front()) ? awaited_.front() : ended_; });
    }
  }

  std::unique_ptr<ExecuteStream> stream_;
  RequestWriter write_request_;
  std::shared_ptr<Doorbell> doorbell_;
  uint64_t sent_ = 0;
  std::atomic<bool> interrupted_ = false;

  mutable std::mutex mutex_;
  // One for each unanswered request: null, or the error for which it was never sent.
  std::deque<Value> awaited_;
  std::vector<Queue> outputs_;
  Value ended_;

  std::jthread reader_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Feeder>> FeedThroughStream(Signature signature,
                                                          const DaemonStub& rpc,
                                                          RequestWriter write_request) {
  ASSIGN_OR_RETURN(const std::shared_ptr<Doorbell> doorbell, Doorbell::Create());
  auto backend = std::make_unique<GrpcBackend>(rpc.OpenExecuteStream(), std::move(write_request),
                                               signature.outputs.size(), doorbell);
  return Feeder::Create(std::move(signature), std::move(backend), doorbell);
}

}  // namespace daglane::client
