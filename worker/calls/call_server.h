// A worker's callers, which take turns with each other and with its programs.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "worker/calls/caller.h"
#include "worker/program/run_queue.h"

namespace daglane::worker {

class CallServer {
 public:
  CallServer(WorkerContext& context, std::string actor)
      : context_(context), methods_(context, std::move(actor)), queue_(context, methods_) {}

  // `fds` is the worker's end of a new connection.
  absl::Status Accept(uint64_t connection, std::vector<UniqueFd> fds);

  // Those that Runnable reads.
  std::vector<int> sockets() const;

  bool has_callers() const { return !callers_.programs().empty(); }

  // These are as the RunQueue's. A turn runs at most one call of each caller.
  bool ProbablyRunnable();
  bool Runnable();
  void Advance();

  // Gives a turn to the callers that have disconnected, and says whether any could take it.
  bool AdvanceDeparted();

 private:
  void RemoveGone();

  WorkerContext& context_;
  MethodTable methods_;
  CallQueue queue_;
  // It starts with the first connection.
  std::unique_ptr<ResultSender> sender_;
  RunQueue<Caller> callers_;
  // Those that have disconnected in this turn.
  std::vector<const Caller*> gone_;
};

}  // namespace daglane::worker
