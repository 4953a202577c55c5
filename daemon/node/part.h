// One node's part of a running graph, as the daemon that accepted the graph sees it.
//
// Orders go one way and reports the other, as peer.proto describes. Whether the node is this one or
// another makes no difference, so a graph on one node takes the same path as a graph on many.
#pragma once

#include <functional>

#include "core/value/proto_codec.h"
#include "daglane/internal/peer.pb.h"

namespace daglane::daemon {

// It may be called from any thread until the part has been joined, and may give the part orders.
using Reporter = std::function<void(const internal::Report&)>;

// Thread-safe. Only Join and the destructor wait.
class Part {
 public:
  virtual ~Part() = default;

  virtual void Send(internal::Order order) = 0;

  // Ends it, and starts to stop the actors that it declared.
  virtual void Close() = 0;

  // Requires Close. Returns once those are gone, or their node is.
  virtual void Join() = 0;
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
