// Lays out the channels of a process group, in the form in which a graph's are.
#pragma once

#include <map>
#include <string>

#include "daglane/internal/peer.pb.h"

namespace daglane::daemon {

// Each of the node's ranks is two members in a row. The first has the channels of a graph's group,
// for collectives. The second has a channel to and from each other rank, for sends and receives.
//
// `data_addresses` has the data port of each other node whose name sorts after this one's. This
// node dials those, and the others dial it.
internal::NodePlan PlanGroupOnNode(const internal::GroupMessage::Plan& plan,
                                   const std::string& node,
                                   const std::map<std::string, std::string>& data_addresses);

}  // namespace daglane::daemon
