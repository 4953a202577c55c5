#include "daemon/cluster/discovery.h"

#include <algorithm>

#include "core/base/status.h"
#include "core/graph_file/graph_file.h"
#include "daemon/data/sockets.h"
#include "scheduler/validate/check_fields.h"

namespace daglane::daemon {
namespace {

absl::StatusOr<std::vector<Member>> MembersOf(const v1::Cluster& cluster) {
  if (!cluster.nodes().empty()) RETURN_IF_ERROR(scheduler::CheckCluster(cluster));
  std::vector<Member> members;
  for (const v1::Node& node : cluster.nodes()) {
    const absl::StatusOr<client::Address> address = client::Address::Parse(node.address());
    if (!node.address().empty() && (!address.ok() || !address->is_tcp()))
      return BadGraph(ItemPath("nodes", members.size()) + ".address",
                      "a peer's address is HOST:PORT.");
    members.push_back({node.name(), node.address()});
  }
  return members;
}

}  // namespace

Discovery DiscoverInFile(std::string path) {
  return [path = std::move(path)]() -> absl::StatusOr<std::vector<Member>> {
    v1::Cluster cluster;
    ASSIGN_OR_RETURN(const client::Document document, client::LoadFile(path, cluster));
    absl::StatusOr<std::vector<Member>> members = MembersOf(cluster);
    if (!members.ok()) return document.Locate(members.status());
    return members;
  };
}

Discovery DiscoverInDns(client::Address service) {
  return [service = std::move(service)]() -> absl::StatusOr<std::vector<Member>> {
    ASSIGN_OR_RETURN(const std::vector<SocketAddress> places, Resolve(service));
    std::vector<Member> members;
    for (const SocketAddress& place : places) {
      // With both families, each daemon would be there twice.
      if (place.storage.ss_family == places[0].storage.ss_family)
        members.push_back({.address = place.ToAddress().ToString(), .tls_name = service.host});
    }
    std::ranges::sort(members, {}, &Member::address);
    return members;
  };
}

}  // namespace daglane::daemon
