// Sends the results of ordinary calls. The actor's thread sends what fits the connection at once. A
// background thread sends the rest, so a large result arrives while the actor runs something else,
// and a caller that does not read holds up only its own calls.
#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "transport/stream/poller.h"
#include "transport/stream/value_writer.h"

namespace daglane::worker {

class ResultSender {
 public:
  // One connection's results. It must not outlive the sender.
  class Outbox : public std::enable_shared_from_this<Outbox> {
   public:
    Outbox(ResultSender& sender, std::unique_ptr<stream::ByteStream> stream);
    ~Outbox();

    stream::ByteStream& stream() const { return *stream_; }

    // The worker's doorbell rings when this becomes true.
    bool is_empty() const { return is_empty_; }
    // Requires is_empty(). It has finished with the actor's memory when it returns.
    void Send(Value result);

   private:
    friend class ResultSender;

    ResultSender& sender_;
    const std::unique_ptr<stream::ByteStream> stream_;
    // The actor's thread uses it while the outbox is empty, and the background thread otherwise.
    stream::ValueWriter writer_;
    std::atomic<bool> is_empty_ = true;
  };

  // `doorbell` is the worker's.
  static absl::StatusOr<std::unique_ptr<ResultSender>> Start(std::shared_ptr<Doorbell> doorbell);
  // It gives the last results a moment to leave.
  ~ResultSender();

  absl::StatusOr<std::shared_ptr<Outbox>> Open(std::unique_ptr<stream::ByteStream> stream);

 private:
  ResultSender(std::shared_ptr<Doorbell> doorbell, std::shared_ptr<stream::Poller> poller)
      : doorbell_(std::move(doorbell)), poller_(std::move(poller)) {}

  void Run();

  const std::shared_ptr<Doorbell> doorbell_;
  const std::shared_ptr<stream::Poller> poller_;
  std::mutex mutex_;
  std::condition_variable changed_;
  // Those that are not empty, and that the background thread has yet to hear of.
  std::vector<std::shared_ptr<Outbox>> added_;
  Deadline stop_at_ = kNever;
  std::jthread thread_;
};

}  // namespace daglane::worker
