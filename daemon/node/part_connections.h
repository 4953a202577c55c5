// The data connections of one part of a graph: it makes them, and notices when one ends.
#pragma once

#include <memory>
#include <optional>

#include "daemon/node/node_resources.h"
#include "daemon/node/part.h"

namespace daglane::daemon {

// Makes connections to the data port of another node, which is at `address`.
Async<absl::StatusOr<DataConnections>> DialNode(const NodeResources& resources, std::string node,
                                                std::string address,
                                                std::span<const ConnectionId> wanted,
                                                std::string_view secret);

// It holds the sockets, as the workers do. So a worker's death does not end them, and is reported
// as a death rather than as a lost node.
class PartConnections {
 public:
  // From now on, the data port takes the connections that other nodes are to dial. No node dials
  // until every part has answered `start`.
  PartConnections(NodeResources& resources, const internal::NodePlan& node_plan, Reporter report);

  // Dials the others, and waits for all. After that, the end of one is reported as a loss.
  Async<absl::StatusOr<std::shared_ptr<const DataConnections>>> Connect(
      const internal::NodePlan& node_plan);

  // Ends the connections, which frees any worker that is waiting on one.
  void Cut() const;

 private:
  Async<> ReportHangup(std::vector<int> sockets, std::vector<std::string> far_nodes) const;

  NodeResources& resources_;
  const Reporter report_;
  std::optional<DataListener::Expectation> expectation_;
  const std::shared_ptr<DataConnections> connections_ = std::make_shared<DataConnections>();
  AsyncScope monitor_;
};

}  // namespace daglane::daemon
