#include "feeder/call_backend.h"

#include <condition_variable>
#include <deque>
#include <list>

#include "core/base/status.h"
#include "core/value/error_value.h"
#include "feeder/delivery_queue.h"
#include "transport/stream/call_header.h"
#include "transport/stream/value_reader.h"
#include "transport/stream/value_writer.h"

namespace daglane::client {
namespace {

using stream::Poller;

constexpr std::chrono::milliseconds kFirstConnectionWait(100);

// The calls that are meant for one worker. Those that it leaves unanswered fail together.
struct Connection {
  Connection(uint64_t number, uint64_t first, const std::shared_ptr<Doorbell>& doorbell)
      : serial(number), first_call(first), writer(tcp::Keep::kUnshared, doorbell) {}

  bool has_socket() const { return stream != nullptr && stream->socket() >= 0; }
  bool TakesNewCalls() const {
    return !is_draining && !IsError(error) && (stream == nullptr || stream->TakesNewCalls());
  }
  // News of a death comes by way of the daemons, and may overtake the worker's last results.
  bool HasFailed() const {
    return IsError(error) &&
           (!has_socket() || reader->ended() || UnpackError(error).code != ErrorCode::kActorDied);
  }

  const uint64_t serial;
  // The backend's number for its call 0.
  const uint64_t first_call;
  std::shared_ptr<void> lease;
  // These two are set once it is connected.
  std::unique_ptr<stream::ByteStream> stream;
  std::optional<stream::ValueReader> reader;
  stream::ValueWriter writer;
  // One for each message that the writer holds.
  std::deque<Gate> gates;
  stream::Unanswered unanswered;
  bool is_draining = false;
  Value error;
};

// What the feeder's threads share with the background thread. Thread-safe.
class Calls : public std::enable_shared_from_this<Calls> {
 public:
  Calls(CallBackendOptions options, std::shared_ptr<Doorbell> doorbell)
      : options_(std::move(options)), doorbell_(std::move(doorbell)) {}

  ~Calls() {
    while (!connections_.empty()) CloseOldest();
    options_.poller->Remove(doorbell_->event_fd());
  }

  absl::Status Start() {
    SubmissionOrder::Source::Options source = options_.source;
    source.on_awaited = source.on_released = [doorbell = doorbell_] { doorbell->RingAll(); };
    source.outflow = [weak = weak_from_this()] {
      const std::shared_ptr<Calls> self = weak.lock();
      return self != nullptr ? self->MeasureOutflow() : SubmissionOrder::Outflow();
    };
    if (options_.order != nullptr) source_.emplace(options_.order, std::move(source));
    return Watch(doorbell_->event_fd(), Poller::Watch::kDoorbell);
  }

  void Send(std::span<Value> parts, const Ticket* given) {
    std::unique_lock lock(mutex_);
    if (connections_.empty() || !connections_.back().TakesNewCalls()) Connect(lock);
    Connection& connection = connections_.back();
    SubmissionOrder::Turn turn = source_ ? source_->Submit() : SubmissionOrder::Turn();
    connection.writer.Add(
        stream::CallHeader::Encode(parts, given != nullptr ? *given : turn.ticket, scratch_));
    for (Value& arg : parts.subspan(2)) connection.writer.Add(std::move(arg));
    connection.unanswered.Add();
    ++num_calls_;
    if (turn.gate.is_open()) [[likely]] {
      connection.writer.Send();
    } else {
      connection.writer.Hold();
      connection.gates.push_back(std::move(turn.gate));
    }
    if (IsError(connection.error)) [[unlikely]] {
      MakeProgress();
    }
  }

  bool Arrived() {
    if (results_.empty()) Poll();
    return !results_.empty();
  }

  Value Take(ResultTag& tag) {
    const std::scoped_lock lock(mutex_);
    return results_.Take(tag);
  }

  bool is_down() const { return is_down_; }
  uint64_t source() const { return source_ ? source_->id() : 0; }

  SubmissionOrder::Outflow MeasureOutflow() {
    const std::scoped_lock lock(mutex_);
    SubmissionOrder::Outflow outflow{.is_delivered = true};
    for (const Connection& each : connections_) {
      outflow.is_delivered &=
          each.unanswered.empty() || (each.writer.flushed() && each.stream->IsDelivered());
      outflow.written += each.writer.bytes_sent();
    }
    return outflow;
  }

 private:
  absl::Status Watch(int fd, Poller::Watch watch) {
    return options_.poller->Add(fd, watch, [weak = weak_from_this()] {
      if (const std::shared_ptr<Calls> self = weak.lock()) self->Poll();
    });
  }

  void Poll() {
    const std::scoped_lock lock(mutex_);
    MakeProgress();
  }

  void OnNews(uint64_t serial, internal::CallsState state, const Value& error,
              std::vector<UniqueFd> fds) {
    const std::scoped_lock lock(mutex_);
    const auto connection = std::ranges::find(connections_, serial, &Connection::serial);
    if (connection == connections_.end()) return;
    if (IsError(error)) {
      connection->error = error;
      is_down_ = true;
    } else if (state == internal::CALLS_CONNECTED) {
      connection->error = ToErrorValue(Open(*connection, std::move(fds)));
    } else {
      connection->is_draining = true;
    }
    news_.notify_all();
    MakeProgress();
  }

  // The rest require the mutex.

  void Connect(std::unique_lock<std::mutex>& lock) {
    const uint64_t serial = num_connections_++;
    Connection& connection = connections_.emplace_back(serial, num_calls_, doorbell_);
    connection.lease = options_.connect(
        doorbell_, [weak = weak_from_this(), serial](internal::CallsState state, const Value& error,
                                                     std::vector<UniqueFd> fds) {
          if (const std::shared_ptr<Calls> self = weak.lock())
            self->OnNews(serial, state, error, std::move(fds));
        });
    if (serial != 0 || !options_.outlives_caller) return;
    is_connecting_ = true;
    news_.wait_for(lock, kFirstConnectionWait,
                   [&] { return connection.stream != nullptr || IsError(connection.error); });
    is_connecting_ = false;
  }

  absl::Status Open(Connection& connection, std::vector<UniqueFd> fds) {
    ASSIGN_OR_RETURN(std::unique_ptr<stream::ByteStream> opened,
                     stream::OpenByteStream(std::move(fds), stream::Side::kCaller));
    if (opened->socket() >= 0) RETURN_IF_ERROR(Watch(opened->socket(), Poller::Watch::kSocket));
    connection.stream = std::move(opened);
    connection.reader.emplace(*connection.stream, doorbell_);
    connection.writer.Connect(*connection.stream);
    return absl::OkStatus();
  }

  void MakeProgress() {
    if (is_connecting_) return;
    for (Connection& connection : connections_) {
      for (; !connection.gates.empty() && connection.gates.front().is_open();
           connection.gates.pop_front()) {
        connection.writer.Release();
      }
      connection.writer.Flush();
    }
    const size_t before = results_.size();
    while (!connections_.empty() && CollectFrom(connections_.front())) CloseOldest();
    if (results_.size() != before) doorbell_->Ring();
  }

  // Says whether the connection is of no more use.
  bool CollectFrom(Connection& connection) {
    if (connection.stream != nullptr) {
      connection.stream->WakeOnArrival(connection.is_draining ||
                                       (source_ && source_->is_awaited()));
      while (!connection.unanswered.empty()) {
        std::optional<Value> result = connection.reader->Receive();
        if (!result) break;
        is_down_.store(IsError(connection.error), std::memory_order_relaxed);
        const std::optional<ResultTag> tag = ResultTag::TakeFrom(*result);
        // A result shows that the calls before it have started, which is all that the order asks.
        const uint64_t started = Answer(
            connection, tag ? tag->request : connection.unanswered.oldest(), *std::move(result));
        if (source_) source_->Finish(started, /*failed=*/false);
      }
    }
    if (connection.unanswered.empty() ? IsError(connection.error) : connection.HasFailed()) {
      uint64_t lost = 0;
      while (!connection.unanswered.empty())
        lost += Answer(connection, connection.unanswered.oldest(), connection.error);
      // The next worker knows of none of the calls so far, whether or not they were answered.
      if (source_) source_->Finish(lost, /*failed=*/true);
    }
    return connection.unanswered.empty() && (connection.is_draining || IsError(connection.error) ||
                                             &connection != &connections_.back());
  }

  // Returns by how many calls the latest that has a result has moved on.
  uint64_t Answer(Connection& connection, uint64_t call, Value result) {
    const uint64_t before = connection.unanswered.answered_up_to();
    if (connection.unanswered.Remove(call))
      results_.Add(0, {connection.first_call + call}, std::move(result));
    return connection.unanswered.answered_up_to() - before;
  }

  void CloseOldest() {
    const Connection& oldest = connections_.front();
    if (oldest.has_socket()) options_.poller->Remove(oldest.stream->socket());
    connections_.pop_front();
  }

  const CallBackendOptions options_;
  const std::shared_ptr<Doorbell> doorbell_;

  std::atomic<bool> is_down_ = false;

  std::mutex mutex_;
  std::condition_variable news_;
  std::optional<SubmissionOrder::Source> source_;
  // Oldest first. New calls go to the last, and results come from the first.
  std::list<Connection> connections_;
  uint64_t num_connections_ = 0;
  uint64_t num_calls_ = 0;
  // Send is waiting for the first connection, which must stay.
  bool is_connecting_ = false;
  DeliveryQueue results_;
  std::string scratch_;
};

class CallBackend final : public FeederBackend {
 public:
  explicit CallBackend(std::shared_ptr<Calls> calls) : calls_(std::move(calls)) {}

  Pace pace() const override { return Pace::kQuick; }
  bool IsDelivered() const override { return calls_->MeasureOutflow().is_delivered; }
  bool is_down() const override { return calls_->is_down(); }
  uint64_t source() const override { return calls_->source(); }
  bool CanSend() override { return true; }
  void Send(std::span<Value> inputs, const Submission& submission) override {
    calls_->Send(inputs, submission.ticket);
  }
  void Cancel(uint64_t /*execution*/) override {}
  Value Borrow(size_t /*input*/, DType dtype, Dims shape) override {
    return BorrowOrAllocate(nullptr, dtype, shape);
  }
  bool Arrived(size_t /*output*/) const override { return calls_->Arrived(); }
  Value Take(size_t /*output*/, ResultTag& tag) override { return calls_->Take(tag); }

 private:
  const std::shared_ptr<Calls> calls_;
};

}  // namespace

Value SubmitFence(Feeder& actor, Deadline deadline, ExecutionRef* fence) {
  std::array<Value, 2> parts = {Value(), Value::List({})};
  ExecutionRef dropped;
  return actor.Submit(parts, deadline, fence != nullptr ? *fence : dropped);
}

absl::StatusOr<std::shared_ptr<Feeder>> FeedThroughConnection(Signature signature,
                                                              CallBackendOptions options) {
  ASSIGN_OR_RETURN(const std::shared_ptr<Doorbell> doorbell, Doorbell::Create());
  auto calls = std::make_shared<Calls>(std::move(options), doorbell);
  RETURN_IF_ERROR(calls->Start());
  return Feeder::Create(std::move(signature), std::make_unique<CallBackend>(std::move(calls)),
                        doorbell);
}

}  // namespace daglane::client
