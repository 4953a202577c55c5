// One ExecuteRequest, from its arrival to its response. It is an execution of a graph, or an
// ordinary call.
#pragma once

#include <memory>
#include <optional>

#include "core/value/proto_codec.h"
#include "daemon/coordinator/request_gate.h"
#include "daglane/v1/service.pb.h"

namespace daglane::daemon {

// One thread at a time starts it, and any thread may answer or cancel it. It must be owned by a
// shared pointer.
class PendingRequest : public std::enable_shared_from_this<PendingRequest> {
 public:
  struct Answer {
    v1::ExecuteResponse response;
    // It is empty unless the request came on ExecuteStream.
    Attachment attachment;
  };

  // How much of a request to stop. kIfWaiting leaves one that has started to finish.
  enum class Stop { kIfWaiting, kAlways };

  // `attachment` is the bytes that followed the request. `on_answer` is called on any thread, with
  // each step that was asked for and then once more.
  PendingRequest(v1::ExecuteRequest request, Value attachment, bool is_streamed, uint64_t client,
                 absl::AnyInvocable<void(Answer)> on_answer);

  uint64_t id() const { return id_; }
  bool is_streamed() const { return is_streamed_; }
  bool is_unordered() const { return is_unordered_; }
  bool wants_steps() const { return wants_steps_; }

  // Checks the request's fields, and counts it among those that a drain waits for.
  absl::Status Admit(RequestGate& gate);
  // It is for use until the request is started or forwarded.
  const v1::ExecuteRequest& request() const { return request_; }

  // Exactly one of these four follows. FailCall gives the error as the result of a call.
  void Refuse(const Value& error);
  void FailCall(const Value& error) { Respond({{request_.call().method(), error}}); }
  void StartOn(const std::shared_ptr<ExecutionQueue>& queue);
  // Gives up the request and its attachment, to be sent to another daemon.
  std::pair<v1::ExecuteRequest, Value> Forward();

  // For the response of another daemon.
  void Deliver(Answer answer);

  // How to act on a request that has started.
  struct Controls {
    absl::AnyInvocable<void(Stop) const> stop;
    absl::AnyInvocable<void(uint32_t) const> grant;
  };
  void SetControls(Controls controls);
  void RequestStop(Stop how);
  // Says that the caller has read that many more steps.
  void Grant(uint32_t steps);

 private:
  using Output = std::pair<std::string, Value>;

  // Fails unless the queue's graph is one that the request may reach.
  absl::Status CheckTarget(const ExecutionQueue& queue) const;
  void Respond(std::vector<Output> outputs, bool is_step = false);

  v1::ExecuteRequest request_;
  Value attachment_;
  const uint64_t id_;
  const bool as_numbers_;
  const bool is_streamed_;
  const bool has_attachments_;
  const bool is_unordered_;
  const bool wants_steps_;
  const bool is_execute_only_;
  const uint64_t client_;
  Deadline expiry_ = kNever;
  std::optional<Ticket> ticket_;
  // These two are of the graph on which it has started.
  uint32_t version_ = 0;
  bool streams_ = false;
  RequestGate::Pass pass_;
  absl::AnyInvocable<void(Answer)> on_answer_;

  absl::Mutex mutex_;
  std::optional<Controls> controls_ ABSL_GUARDED_BY(mutex_);
  // What has been asked for before there were any.
  std::optional<Stop> stop_requested_ ABSL_GUARDED_BY(mutex_);
  uint32_t steps_granted_ ABSL_GUARDED_BY(mutex_) = 0;
};

using RequestPtr = std::shared_ptr<PendingRequest>;

// It suggests no other name, since its caller may not be allowed to know those.
absl::Status NoPublishedGraph(std::string_view name);
// A `wanted` of 0 stands for any.
absl::Status CheckVersion(std::string_view graph, uint32_t current, uint32_t wanted);

}  // namespace daglane::daemon
