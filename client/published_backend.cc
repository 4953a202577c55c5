#include "client/published_backend.h"

#include <deque>
#include <optional>

#include "absl/log/check.h"
#include "core/base/cancellation.h"
#include "core/value/error_value.h"
#include "feeder/channel_pair.h"
#include "feeder/open_requests.h"
#include "transport/envelope.h"

namespace daglane::client {
namespace {

// What the feeder's threads share with those that hear from the daemon or open gates. Thread-safe.
class GraphConnection : public std::enable_shared_from_this<GraphConnection> {
 public:
  absl::StatusOr<ChannelPair> Open(Connector& connector, internal::ConnectGraph graph) {
    lease_ = connector.ConnectGraph(
        std::move(graph), [weak = weak_from_this()](internal::CallsState /*state*/,
                                                    const Value& error, std::vector<UniqueFd> fds) {
          if (const std::shared_ptr<GraphConnection> self = weak.lock())
            self->OnNews(error, std::move(fds));
        });
    RETURN_IF_ERROR(AwaitUnlessCancelled(mutex_, absl::Condition(this, &GraphConnection::HasNews)));
    const absl::MutexLock lock(mutex_);
    RETURN_IF_ERROR(ToStatus(error_));
    ASSIGN_OR_RETURN(ChannelPair channels, ChannelPair::Open(std::move(fds_)));
    doorbell_ = channels.doorbell;
    return channels;
  }

  // The daemon has written all the answers that it is going to.
  bool has_ended() const { return has_ended_; }
  Value error() const {
    const absl::MutexLock lock(mutex_);
    return error_;
  }

  void Cancel(uint64_t request) const {
    internal::ClientMessage message;
    message.set_cancel(request);
    lease_->Send(std::move(message));
  }

  void Grant(uint64_t request, uint32_t items) const {
    internal::ClientMessage message;
    message.mutable_grant()->set_request(request);
    message.mutable_grant()->set_items(items);
    lease_->Send(std::move(message));
  }

  // Releases the request once its gate is open.
  void Hold(SubmissionOrder::Turn turn) {
    absl::ReleasableMutexLock lock(mutex_);
    held_.push_back(std::move(turn));
    lock.Release();
    SendReleases();
  }

  void SendReleases() {
    const absl::MutexLock lock(mutex_);
    for (; !held_.empty() && held_.front().gate.is_open(); held_.pop_front()) {
      Ticket& ticket = held_.front().ticket;
      held_.front().gate.AddOverdue(ticket);
      internal::ClientMessage message;
      message.mutable_release()->set_request(ticket.number - 1);
      ticket.AppendTo(*message.mutable_release()->mutable_ticket());
      lease_->Send(std::move(message));
    }
  }

  // These two belong to the background thread, once the feeder is in use.
  std::weak_ptr<Feeder> feeder;
  bool is_collecting = false;

 private:
  bool HasNews() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return !fds_.empty() || has_ended_; }

  void OnNews(const Value& error, std::vector<UniqueFd> fds) {
    const absl::MutexLock lock(mutex_);
    if (has_ended_) return;
    fds_ = std::move(fds);
    error_ = error;
    has_ended_ = IsError(error);
    if (doorbell_ != nullptr) doorbell_->Ring();
  }

  std::unique_ptr<Connector::Lease> lease_;
  std::atomic<bool> has_ended_ = false;

  mutable absl::Mutex mutex_;
  std::vector<UniqueFd> fds_ ABSL_GUARDED_BY(mutex_);
  Value error_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<Doorbell> doorbell_ ABSL_GUARDED_BY(mutex_);
  std::deque<SubmissionOrder::Turn> held_ ABSL_GUARDED_BY(mutex_);
};

class PublishedBackend final : public FeederBackend {
 public:
  PublishedBackend(const Signature& signature, std::shared_ptr<GraphConnection> connection,
                   ChannelPair channels, std::unique_ptr<SubmissionOrder::Source> source)
      : inputs_(signature.inputs),
        num_outputs_(signature.outputs.size()),
        is_ordered_(signature.is_ordered),
        connection_(std::move(connection)),
        channels_(std::move(channels)),
        source_(std::move(source)) {}

  Pace pace() const override { return Pace::kQuick; }
  bool CanSend() override { return true; }

  void Send(std::span<Value> values, const Submission& submission) override {
    SubmissionOrder::Turn turn = source_->Submit();
    ++num_sent_;
    if (connection_->has_ended()) [[unlikely]] {
      return channels_.doorbell->Ring();
    }
    const bool is_gated = !turn.gate.is_empty();
    const Value header = CatchErrors([&] {
      return RequestHeader{submission.deadline, is_gated, submission.wants_items}.ToValue();
    });
    if (values.empty()) Write("", {}, header);
    for (size_t i = 0; i < values.size(); ++i)
      Write(inputs_[i].name, std::move(values[i]), i == 0 ? header : Value());
    if (is_gated) connection_->Hold(std::move(turn));
  }

  void Cancel(uint64_t request) override { connection_->Cancel(request); }
  void Grant(uint64_t request, uint32_t items) override { connection_->Grant(request, items); }

  Value Borrow(size_t /*input*/, DType dtype, Dims shape) override {
    return BorrowOrAllocate(channels_.writer.get(), dtype, shape);
  }

  bool Arrived(size_t output) const override {
    return next_output_.load(std::memory_order_relaxed) == output &&
           (channels_.reader->Readable() ||
            (connection_->has_ended() && num_answered_ < num_sent_));
  }

  Value Take(size_t output, ResultTag& tag) override {
    // A daemon that was given up on may yet answer, and those answers are for earlier requests.
    if (!IsError(ending_) && !channels_.reader->Readable()) ending_ = connection_->error();
    Value value = channels_.reader->Readable() ? channels_.reader->Read() : Value();
    const uint64_t sent = num_sent_;
    for (; num_noted_ < sent; ++num_noted_) unanswered_.Add();
    if (output == 0 && !IsError(ending_)) {
      const std::optional<ResultTag> given = ResultTag::TakeFrom(value);
      if (!given && !is_ordered_) ending_ = LostEnvelope(value);
      answering_ = given.value_or(ResultTag{unanswered_.oldest()});
    }
    if (IsError(ending_)) [[unlikely]] {
      while (!unanswered_.empty()) Finish(unanswered_.oldest());
      tag.request = kEveryRequest;
      return ending_;
    }
    tag = answering_;
    if (tag.is_item) {
      unanswered_.NoteItem(tag.request);
      source_->Finish(unanswered_.TakeFinished(), /*failed=*/false);
      return value;
    }
    next_output_.store((output + 1) % num_outputs_, std::memory_order_relaxed);
    if (output + 1 == num_outputs_) Finish(tag.request);
    return value;
  }

 private:
  void Finish(uint64_t request) {
    if (unanswered_.NoteAnswer(request)) ++num_answered_;
    next_output_.store(0, std::memory_order_relaxed);
    source_->Finish(unanswered_.TakeFinished(), /*failed=*/false);
  }

  void Write(std::string_view input, Value value, const Value& header) const {
    ChannelWriter& writer = *channels_.writer;
    CHECK(writer.Writable());
    const absl::Status sent =
        IsError(header) ? ToStatus(header) : WriteWithTicket(writer, std::move(value), header);
    if (!sent.ok()) [[unlikely]] {
      WriteError(writer, InputFailure(input, ErrorCode::kCapacity, sent),
                 IsError(header) ? Value() : header);
    }
  }

  const std::vector<Signature::Input> inputs_;
  const size_t num_outputs_;
  const bool is_ordered_;
  const std::shared_ptr<GraphConnection> connection_;
  const ChannelPair channels_;
  const std::unique_ptr<SubmissionOrder::Source> source_;
  std::atomic<uint64_t> num_sent_ = 0;
  std::atomic<uint64_t> num_answered_ = 0;
  std::atomic<size_t> next_output_ = 0;

  // The rest are for the thread that takes, which adds the requests that were sent to the set.
  OpenRequests unanswered_;
  uint64_t num_noted_ = 0;
  // That of the answer that is being read.
  ResultTag answering_;
  // What every output is from now on, or null.
  Value ending_;
};

// Outputs stay in their channel until somebody wants them, and a gate may want to know that they
// have come. So the background thread collects them, until none is on its way.
Async<> CollectForGates(std::weak_ptr<GraphConnection> weak) {
  auto collect = [weak] {
    const std::shared_ptr<GraphConnection> connection = weak.lock();
    const std::shared_ptr<Feeder> feeder = connection ? connection->feeder.lock() : nullptr;
    if (feeder == nullptr) return false;
    return connection->is_collecting = !feeder->Drain({}, kAtOnce);
  };
  std::optional<DoorbellWatch> rings;
  if (const std::shared_ptr<GraphConnection> connection = weak.lock()) {
    const std::shared_ptr<Feeder> feeder = connection->feeder.lock();
    if (feeder == nullptr || connection->is_collecting) co_return;
    if (absl::StatusOr<DoorbellWatch> watch = feeder->Watch(); watch.ok())
      rings.emplace(*std::move(watch));
  }
  // Without a descriptor to spare, it polls.
  std::optional<DescriptorWatch> readable;
  if (rings) readable.emplace(rings->fd());
  while (collect()) {
    if (!rings) {
      co_await Sleep(kCancelCheck);
      continue;
    }
    co_await Readable(*readable);
    rings->Acknowledge();
  }
}

}  // namespace

absl::StatusOr<std::shared_ptr<Feeder>> FeedThroughDaemon(Signature signature, Connector& connector,
                                                          PublishedBackendOptions options) {
  const auto connection = std::make_shared<GraphConnection>();

  const std::weak_ptr weak = connection;
  options.source.on_awaited = [weak, spawn = options.spawn] {
    spawn(std::bind_front(CollectForGates, weak));
  };
  options.source.on_released = [weak] {
    if (const std::shared_ptr<GraphConnection> open = weak.lock()) open->SendReleases();
  };
  auto source = std::make_unique<SubmissionOrder::Source>(options.order, options.source);
  internal::ConnectGraph request;
  request.set_name(options.graph.name);
  request.set_instance(options.graph.instance);
  request.set_source(source->id());
  request.set_max_inflight(signature.max_inflight);
  request.set_is_ordered(signature.is_ordered);
  ASSIGN_OR_RETURN(ChannelPair channels, connection->Open(connector, std::move(request)));
  std::shared_ptr<Doorbell> doorbell = channels.doorbell;
  auto backend = std::make_unique<PublishedBackend>(signature, connection, std::move(channels),
                                                    std::move(source));
  ASSIGN_OR_RETURN(std::shared_ptr<Feeder> feeder,
                   Feeder::Create(std::move(signature), std::move(backend), std::move(doorbell)));
  connection->feeder = feeder;
  return feeder;
}

}  // namespace daglane::client
