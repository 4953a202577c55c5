// The daemon's end of the channels on which one local client executes a published graph. See
// feeder/channel_pair.h.
//
// A request stays in its channel until the client's one before it has started. So clients take
// turns, and the daemon holds one waiting request for each. What does not fit in the channel of
// answers waits here, and streams pause, so a client that stalls or dies holds up no other.
#pragma once

#include <deque>
#include <map>
#include <set>

#include "daemon/coordinator/request_gate.h"
#include "feeder/channel_pair.h"

namespace daglane::daemon {

// It belongs to the queue's data thread, apart from Post, and must be owned by a shared pointer.
class LocalCaller final : public ExecutionQueue::PolledCaller,
                          public std::enable_shared_from_this<LocalCaller> {
 public:
  struct Options {
    // The client's.
    client::Signature signature;
    client::ChannelPair channels;
    // As in the client's tickets.
    uint64_t source = 0;
    std::shared_ptr<const RequestGate> gate;
    std::function<void(Value)> on_closed;
  };

  LocalCaller(std::shared_ptr<ExecutionQueue> queue, Options options)
      : loop_(queue->loop()),
        queue_(std::move(queue)),
        signature_(std::move(options.signature)),
        channels_(std::move(options.channels)),
        source_(options.source),
        gate_(std::move(options.gate)),
        on_closed_(std::move(options.on_closed)) {}

  // Runs `change` on the data thread, and then has the queue do all that has become possible.
  static void Post(std::shared_ptr<LocalCaller> caller,
                   absl::AnyInvocable<void(LocalCaller&)> change);

  bool HasInput() const override;
  bool OwesAnswers() const override { return !unwritten_.empty() || !unanswered_.empty(); }
  void MoveTo(std::shared_ptr<ExecutionQueue> queue) override { queue_ = std::move(queue); }
  ExecutionQueue::RequestPtr Poll() override;
  void Close(const Value& error) override { on_closed_(error); }

  // These name a request by its number, and may come before the request does.
  void Release(uint64_t number, Ticket ticket);
  void Cancel(uint64_t number);
  void Grant(uint64_t number, uint32_t items) const;

  // For when the client has gone.
  void Leave();

 private:
  struct Released {
    Ticket ticket;
    Deadline arrival;
  };

  struct Unanswered {
    ExecutionQueue::RequestPtr request;
    std::shared_ptr<ExecutionQueue> queue;
    // In an ordered graph, a refusal waits here for the answers before it.
    std::optional<ExecutionQueue::Result> result;
  };

  struct Unwritten {
    size_t output;
    Value value;
    std::optional<stream::ResultTag> tag;
  };

  bool HasRequest() const;
  bool is_whole() const { return values_.size() == client::ValuesPerRequest(signature_); }
  // Whether the next request is whole, and need not wait for its Release.
  bool IsReady() const;
  // Whether the latest request is still waiting in the queue.
  bool IsWaiting() const;
  ExecutionQueue::RequestPtr TakeRequest();
  void OnResult(uint64_t number, ExecutionQueue::Result result);
  void WriteAnswer(uint64_t number, ExecutionQueue::Result& result);
  // `output` is its position, for messages.
  void Write(size_t output, Value value, std::optional<stream::ResultTag> tag);
  bool CanFlush() const { return !unwritten_.empty() && channels_.writer->Writable(); }
  void Flush();

  const EventLoop loop_;
  std::shared_ptr<ExecutionQueue> queue_;
  const client::Signature signature_;
  const client::ChannelPair channels_;
  const uint64_t source_;
  const std::shared_ptr<const RequestGate> gate_;
  const std::function<void(Value)> on_closed_;
  const uint64_t id_ = ExecutionQueue::NewClientId();

  // What has been read of the next request.
  client::RequestHeader header_;
  std::vector<Value> values_;
  // Both are of requests that have not been taken.
  std::map<uint64_t, Released> released_;
  std::set<uint64_t> cancelled_;
  // By number.
  std::map<uint64_t, Unanswered> unanswered_;
  uint64_t next_number_ = 0;
  std::deque<Unwritten> unwritten_;
};

}  // namespace daglane::daemon
