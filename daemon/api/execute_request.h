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
    // It is empty unless the request came on a stream.
    Attachment attachment;
  };

  // How much of a request to stop. kIfWaiting leaves one that has started to finish.
  enum class Stop { kIfWaiting, kAlways };

  // `attachment` is the bytes that followed the request. `on_answer` is called once, on any thread.
  PendingRequest(v1::ExecuteRequest request, Value attachment, bool is_streamed,
                 absl::AnyInvocable<void(Answer)> on_answer);

  uint64_t id() const { return id_; }
  bool is_streamed() const { return is_streamed_; }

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
  void Deliver(Answer answer) { std::exchange(on_answer_, nullptr)(std::move(answer)); }

  // Says how to stop the request, now that it has started.
  void OnStop(absl::AnyInvocable<void(Stop) const> stop);
  void RequestStop(Stop how);

 private:
  using Output = std::pair<std::string, Value>;

  void Respond(std::vector<Output> outputs);

  v1::ExecuteRequest request_;
  Value attachment_;
  const uint64_t id_;
  const bool as_numbers_;
  const bool is_streamed_;
  Deadline expiry_ = kNever;
  std::optional<Ticket> ticket_;
  RequestGate::Pass pass_;
  absl::AnyInvocable<void(Answer)> on_answer_;

  absl::Mutex mutex_;
  // Whichever of these two comes second has the first carried out.
  absl::AnyInvocable<void(Stop) const> stop_ ABSL_GUARDED_BY(mutex_);
  std::optional<Stop> stop_requested_ ABSL_GUARDED_BY(mutex_);
};

using RequestPtr = std::shared_ptr<PendingRequest>;

}  // namespace daglane::daemon
