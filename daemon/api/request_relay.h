// Passes requests on to the daemon that holds their graph or actor, and its responses back. It
// decodes no value.
#pragma once

#include <memory>

#include "client/rpc/client_call.h"
#include "daemon/api/execute_request.h"
#include "daemon/cluster/peer_query.h"

namespace daglane::daemon {

// It is one call, which keeps its requests in order. Destroying it fails those that the other
// daemon has yet to answer.
class RequestRelay {
 public:
  // Unless `is_streamed`, the call is unary, and takes one request.
  RequestRelay(const Peer& holder, bool is_streamed, size_t max_inflight);
  ~RequestRelay() { call_->Cancel(); }

  // Of the graph or actor.
  size_t max_inflight() const { return max_inflight_; }

  // Whether every request from now on will fail.
  bool has_ended() const;

  // One thread at a time calls it. `on_sent` is called once the request has left this daemon.
  void Forward(const RequestPtr& request, Callback on_sent) const;

 private:
  class Responses;

  const std::string node_;
  const size_t max_inflight_;
  const std::shared_ptr<Responses> responses_;
  const std::shared_ptr<rpc::ClientCall> call_;
};

}  // namespace daglane::daemon
