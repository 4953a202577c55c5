// The two shared-memory channels on which a local client executes a published graph.
//
// A request is one value for each input, or a null if the graph has none. Its answer is one value
// for each output, after the items of its stream. Unless the graph is ordered, each item and the
// first value of each answer has a ResultTag. The client has at most max_inflight requests without
// an answer, so it never waits for room. What must overtake a request, such as its cancellation,
// goes on the attach socket.
#pragma once

#include <memory>
#include <vector>

#include "feeder/signature.h"
#include "transport/channel.h"
#include "transport/ipc/frame.h"

namespace daglane::client {

// One end.
struct ChannelPair {
  struct Ends {
    Descriptors client;
    Descriptors daemon;
  };

  // `feeder` is the doorbell that wakes the daemon.
  static absl::StatusOr<Ends> Create(const Signature& graph, std::shared_ptr<Doorbell> feeder);
  static absl::StatusOr<ChannelPair> Open(std::vector<UniqueFd> fds);

  // What the other end rings.
  std::shared_ptr<Doorbell> doorbell;
  std::unique_ptr<ChannelWriter> writer;
  std::unique_ptr<ChannelReader> reader;
};

// It travels with a request's first value, as a ticket would, unless all fields are at their
// defaults.
struct RequestHeader {
  // Takes the header off that value.
  static RequestHeader TakeFrom(Value& first);
  // Null for the defaults. It may throw std::bad_alloc.
  Value ToValue() const;

  Deadline deadline = kNever;
  // The request may start only once the client has sent its Release.
  bool is_gated = false;
  bool wants_items = false;
};

inline size_t ValuesPerRequest(const Signature& graph) {
  return std::max<size_t>(graph.inputs.size(), 1);
}

}  // namespace daglane::client
