// Starts again the graphs and actors that the state folder has: all of them when the daemon starts,
// and a graph whenever it has lost a node. What does not start is tried again until it is removed,
// since it may be waiting for another node or for an actor there.
#pragma once

#include "daemon/coordinator/graph_controller.h"
#include "daemon/state/durable_state.h"

namespace daglane::daemon {

class Registry;

// It belongs to the control loop.
class Restorer {
 public:
  Restorer(Registry& registry, DurableState& state) : registry_(registry), state_(state) {}

  void RestoreAll() { scope_.Spawn(RestoreInOrder()); }
  // For a graph that has been committed.
  void Watch(GraphPtr graph) { scope_.Spawn(RestoreAfterLoss(std::move(graph))); }

 private:
  Async<> RestoreInOrder();
  Async<> RestoreAfterLoss(GraphPtr graph);
  // It sets `tried` once the first try has ended.
  Async<> KeepTrying(EntryKey key, Future<bool> tried);
  // Says whether there is no more to do.
  Async<bool> TryOnce(EntryKey key);
  Async<absl::Status> Start(EntryKey key);

  Registry& registry_;
  DurableState& state_;
  AsyncScope scope_;
};

}  // namespace daglane::daemon
