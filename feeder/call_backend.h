// Making ordinary calls straight to an actor's worker, over a connection that is made at first use.
//
// Each call is an execution. Its inputs are the method, a list of keywords, the positional
// arguments, and then one for each keyword. A call never waits for the connection: what does not
// fit stays in this process's memory, and a background thread sends it.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "daglane/internal/control.pb.h"
#include "feeder/feeder.h"
#include "feeder/submission_order.h"
#include "transport/stream/poller.h"

namespace daglane::client {

// Hears what becomes of one connection. Any thread may call it, at any time. If the state is
// CALLS_CONNECTED and `error` is not null, the descriptors could not be received.
using CallsListener =
    std::function<void(internal::CallsState state, const Value& error, std::vector<UniqueFd> fds)>;

struct CallBackendOptions {
  // Asks for a connection to the actor's latest worker, which is to ring that doorbell. It returns
  // before it calls the listener. Destroying what it returns closes the connection.
  std::function<std::shared_ptr<void>(std::shared_ptr<Doorbell>, CallsListener)> connect;
  // The background thread's.
  std::shared_ptr<stream::Poller> poller;
  // Null in a daemon, which passes on its callers' tickets.
  std::shared_ptr<SubmissionOrder> order;
  SubmissionOrder::Source::Options source;
  // The first call waits a moment for its connection, so that it runs even if this process then
  // exits without closing its session.
  bool outlives_caller = false;
};

// Makes a call that runs no method, and is answered once the calls before it have started. Returns
// as Feeder::Submit does.
Value SubmitFence(Feeder& actor, Deadline deadline, ExecutionRef* fence = nullptr);

absl::StatusOr<std::shared_ptr<Feeder>> FeedThroughConnection(Signature signature,
                                                              CallBackendOptions options);

}  // namespace daglane::client
