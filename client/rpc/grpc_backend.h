// The backend of a client that reaches a graph or an actor through its daemon's ExecuteStream.
#pragma once

#include <functional>
#include <memory>

#include "client/rpc/daemon_stub.h"
#include "core/value/proto_codec.h"
#include "feeder/feeder.h"
#include "feeder/submission_order.h"

namespace daglane::client {

// Turns one execution's inputs into a request.
using RequestWriter = std::function<absl::Status(
    std::span<const Value> inputs, const ToProtoOptions& options, v1::ExecuteRequest& request)>;

// Once the stream has ended, every output is the error that says why. The requests join `order` as
// that source.
absl::StatusOr<std::shared_ptr<Feeder>> FeedThroughStream(Signature signature,
                                                          const DaemonStub& rpc,
                                                          RequestWriter write_request,
                                                          std::shared_ptr<SubmissionOrder> order,
                                                          SubmissionOrder::Source::Options source);

}  // namespace daglane::client
