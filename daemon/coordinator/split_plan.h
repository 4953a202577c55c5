// Cuts a plan into each node's share. It does no I/O.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "daglane/internal/peer.pb.h"

namespace daglane::daemon {

struct NamedNodePlan {
  std::string node;
  internal::NodePlan node_plan;
};

// Each starts as a copy of `common`, which has the graph's number and name. The client's node comes
// first. Of two nodes the earlier dials the later, at `data_address(node)`.
std::vector<NamedNodePlan> SplitPlan(
    const v1::GraphDef& def, const v1::Plan& plan, const internal::NodePlan& common,
    const std::function<std::string(std::string_view)>& data_address);

}  // namespace daglane::daemon
