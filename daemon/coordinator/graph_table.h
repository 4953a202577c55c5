// The graphs that this daemon has accepted, by name.
//
// A name has one *current* graph. A published one may also have a *candidate*, which is starting in
// order to replace it, and earlier versions that are *draining*: finishing their requests.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "daemon/coordinator/graph_controller.h"
#include "daemon/coordinator/request_gate.h"

namespace daglane::daemon {

// It belongs to the control loop.
class GraphTable {
 public:
  explicit GraphTable(std::shared_ptr<RequestGate> gate) : gate_(std::move(gate)) {}

  // These three know only the current graphs. An `instance` of 0 stands for any.
  absl::StatusOr<GraphPtr> Find(std::string_view name, uint32_t instance = 0) const;
  // Null if there is none.
  GraphPtr Current(std::string_view name) const;
  // Sorted by name.
  std::vector<GraphPtr> All() const;

  bool HasCandidate(const std::string& name) const { return candidates_.contains(name); }
  size_t NumDraining(const std::string& name) const { return draining_.count(name); }
  // Every graph of that name, or if it is empty, of any.
  std::vector<GraphPtr> Versions(std::string_view name = {}) const;

  // Whether the current graph of that name has yet to be activated.
  bool IsStarting(const std::string& name) const {
    return current_.contains(name) && !activated_.contains(name);
  }

  void Add(const GraphPtr& graph) { current_[graph->name()] = graph; }
  void AddCandidate(const GraphPtr& graph) { candidates_[graph->name()] = graph; }
  // Gives a graph that has started the requests for its name. Returns the version that is draining
  // on that account, or null.
  GraphPtr Activate(const GraphPtr& graph);
  // False if it has been removed already.
  bool Remove(const GraphPtr& graph);

 private:
  const std::shared_ptr<RequestGate> gate_;
  std::map<std::string, GraphPtr, std::less<>> current_;
  std::set<std::string> activated_;
  std::map<std::string, GraphPtr> candidates_;
  std::multimap<std::string, GraphPtr> draining_;
};

}  // namespace daglane::daemon
