// One ExecuteRequest, from its start to its response: an execution of a graph, or an ordinary call.
#pragma once

#include <memory>

#include "core/value/proto_codec.h"
#include "daemon/api/request_router.h"
#include "daglane/v1/service.pb.h"

namespace daglane::daemon {

class PendingRequest {
 public:
  // `attachment` is what followed the request. One of the next two must follow.
  static PendingRequest Prepare(RequestRouter& router, const v1::ExecuteRequest& request,
                                const Value& attachment);

  // Whether it has started or been refused by the deadline. Otherwise its graph has had no room.
  bool Start(Deadline deadline);
  // Refuses it if the caller gives up before there is room.
  void Start(const Cancelled& cancelled);

  // The error for which the request was refused, or null.
  const Value& refusal() const { return refusal_; }

  // The request's.
  uint64_t id() const { return id_; }
  void Cancel() const {
    if (execution_) execution_->Cancel();
  }

  // How many such requests are worth having under way at once.
  size_t useful_overlap() const;

  // Whether it has finished by the deadline.
  bool Wait(Deadline deadline) const;
  // Whether it finished before the caller gave up.
  bool Wait(const Cancelled& cancelled) const;

  // Requires that it has finished. Large payloads go to `attachment`, unless that is null.
  void Respond(v1::ExecuteResponse& response, Attachment* attachment) const;

 private:
  absl::Status Read(RequestRouter& router, const v1::ExecuteRequest& request,
                    const Value& attachment);
  absl::Status ReadCall(RequestRouter& router, const v1::ExecuteRequest& request,
                        const Value& attachment);

  Registry::ActiveRequest active_request_;
  uint64_t id_ = 0;
  Deadline expiry_ = kNever;
  bool as_numbers_ = false;
  // Until it starts.
  FeederPtr feeder_;
  std::vector<Value> inputs_;
  // Then one of these three is set.
  Value refusal_;
  client::ExecutionRef execution_;
  Reply call_;
  // Empty unless it is a call, which is an execution if its actor is on another node.
  std::string method_;
};

}  // namespace daglane::daemon
