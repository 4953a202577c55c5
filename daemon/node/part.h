// One node's part of a running graph, as the daemon that accepted the graph sees it.
//
// Orders go one way and reports the other, as peer.proto describes. Whether the node is this one or
// another makes no difference, so a graph on one node takes the same path as a graph on many.
#pragma once

#include <functional>

#include "core/async/async.h"
#include "core/value/proto_codec.h"
#include "daglane/internal/peer.pb.h"

namespace daglane::daemon {

// A part may call it at any time, so it must not call the part in turn.
using Reporter = std::function<void(internal::Report)>;

// It belongs to the control loop.
class Part {
 public:
  virtual ~Part() = default;

  virtual void Send(internal::Order order) = 0;

  // Ends it, and starts to stop the actors that it declared. Destroying it does this too.
  virtual void Close() = 0;

  // Requires Close. Returns once those actors are gone, or their node is.
  virtual Async<> Join() = 0;
};

inline internal::Report LossOf(std::string_view node, std::string_view cause) {
  internal::Report report;
  report.mutable_loss()->set_node(node);
  report.mutable_loss()->set_cause(cause);
  return report;
}

inline internal::Report FailureOf(const Value& error) {
  internal::Report report;
  ErrorToProto(error, report.mutable_failure());
  return report;
}

}  // namespace daglane::daemon
