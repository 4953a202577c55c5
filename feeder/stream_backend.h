// Runs each request of a graph that streams as a series of executions, its steps.
//
//   waiting -> ready <-> running -> (ready to release) -> releasing -> answered
//                ^-- paused <--'
//
// However a request ends, one more execution follows, which runs nothing and has each actor release
// the request's state. The request is answered when that has passed.
//
// Steps start whenever a thread asks whether an output has arrived, so somebody must keep asking.
#pragma once

#include <deque>
#include <list>
#include <mutex>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "feeder/delivery_queue.h"
#include "feeder/serving_backend.h"
#include "feeder/signature.h"
#include "feeder/step_rules.h"

namespace daglane::client {

class StreamBackend final : public FeederBackend {
 public:
  StreamBackend(const v1::Plan& plan, std::unique_ptr<ServingBackend> executions,
                std::shared_ptr<Doorbell> doorbell);

  Pace pace() const override { return Pace::kQuick; }
  std::span<const int> sockets() const override { return executions_->sockets(); }
  bool CanSend() override { return true; }
  void Send(std::span<Value> inputs, const Submission& submission) override;
  void Cancel(uint64_t request) override;
  void Grant(uint64_t request, uint32_t items) override;
  // The inputs are kept for the later steps, so they are copied in any case.
  Value Borrow(size_t /*input*/, DType dtype, Dims shape) override {
    return BorrowOrAllocate(nullptr, dtype, shape);
  }
  bool Arrived(size_t output) const override;
  Value Take(size_t output, ResultTag& tag) override;
  void LoseReplica(Replica replica, const Value& error) override;

 private:
  struct Request {
    enum class State : uint8_t { kWaiting, kReady, kRunning, kPaused };

    uint64_t number = 0;
    State state = State::kWaiting;
    Submission submission;
    // What `submission` points to, for the first step.
    Ticket ticket;
    // It is chosen when the request is admitted, and serves for all of its steps.
    ReplicaChoice replicas;
    StepRules::Progress progress;
    // The running step's outputs, and how many it lacks.
    std::vector<Value> outputs;
    size_t missing = 0;
    // It will take no more steps, and `answer` is final.
    bool has_ended = false;
    bool is_releasing = false;
    std::vector<Value> answer;
    // The sizes of the items that its reader has yet to take, and their sum.
    std::deque<uint64_t> unread;
    uint64_t unread_bytes = 0;
  };

  // The rest require the mutex.

  void Advance();
  void Receive(size_t output);
  void FinishStep(Request& request);
  // Has the request take no more steps, and answers it with `error` unless that is null.
  void End(Request& request, const Value& error);
  void Answer(Request& request);
  void SetState(Request& request, Request::State state);
  bool MustPause(const Request& request) const;
  void EndOverdue();
  void Admit();
  void StartSteps();
  void StartStep(Request& request, bool more_follow);

  const std::unique_ptr<ServingBackend> executions_;
  const std::shared_ptr<Doorbell> doorbell_;
  const Signature signature_;
  const StepRules rules_;
  const size_t max_running_;

  // These let Arrived do without the mutex while nothing happens.
  // What has left the channels may have yet to reach `deliveries_`.
  std::atomic<bool> is_advancing_ = false;
  // Steps could start if their channels had room.
  std::atomic<bool> is_blocked_ = false;
  // No request that is not running has an earlier deadline.
  std::atomic<Deadline> next_deadline_ = kNever;

  std::mutex mutex_;
  absl::node_hash_map<uint64_t, Request> requests_;
  uint64_t num_requests_ = 0;
  // Each is in order of arrival.
  std::list<Request*> waiting_;
  std::deque<Request*> ready_;
  DeliveryQueue deliveries_;
  size_t num_running_ = 0;
  size_t num_paused_ = 0;
  // How many have been admitted, by client, for those that have any.
  absl::flat_hash_map<uint64_t, size_t> open_;
  // A request has come, ended or paused since Admit last looked.
  bool may_admit_ = false;
};

}  // namespace daglane::client
