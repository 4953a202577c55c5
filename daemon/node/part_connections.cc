#include "daemon/node/part_connections.h"

#include <ranges>

#include "core/value/error_value.h"
#include "daemon/base/hangup.h"
#include "daemon/data/dialer.h"
#include "daemon/node/channel_factory.h"

namespace daglane::daemon {

Async<absl::StatusOr<DataConnections>> DialNode(const NodeResources& resources, std::string node,
                                                std::string address,
                                                std::span<const ConnectionId> wanted,
                                                std::string_view secret) {
  auto resolve = [address]() -> absl::StatusOr<std::vector<SocketAddress>> {
    ASSIGN_OR_RETURN(const client::Address parsed, client::Address::Parse(address));
    return Resolve(parsed);
  };
  const auto resolved = co_await resources.threads().pool().Run(std::move(resolve));
  absl::StatusOr<DataConnections> made;
  if (resolved.ok()) made = co_await Dial(*resolved, wanted, secret, resources.peer_timeout());
  if (made.ok()) co_return made;
  co_return Within(
      absl::StrCat("node ", Quote(resources.node().name()),
                   " cannot connect to the data port of node ", Quote(node), " at ", address),
      resolved.ok() ? made.status() : resolved.status());
}

PartConnections::PartConnections(NodeResources& resources, const internal::NodePlan& node_plan,
                                 Reporter report)
    : resources_(resources), report_(std::move(report)) {
  std::set<ConnectionId> wanted;
  for (const auto& [index, channel] : node_plan.channels()) {
    if (channel.dial().empty())
      std::ranges::copy(ConnectionsOf(node_plan, index), std::inserter(wanted, wanted.end()));
  }
  if (!wanted.empty() && resources_.data_listener() != nullptr)
    expectation_.emplace(*resources_.data_listener(), node_plan.deployment(), node_plan.secret(),
                         std::move(wanted));
}

Async<absl::StatusOr<std::shared_ptr<const DataConnections>>> PartConnections::Connect(
    const internal::NodePlan& node_plan) {
  // By node and address.
  std::map<std::pair<std::string, std::string>, std::vector<ConnectionId>> calls;
  for (const auto& [index, channel] : node_plan.channels()) {
    if (!channel.dial().empty())
      std::ranges::copy(ConnectionsOf(node_plan, index),
                        std::back_inserter(calls[{channel.far_node(), channel.dial()}]));
  }
  for (const auto& [callee, wanted] : calls) {
    CO_ASSIGN_OR_RETURN(
        DataConnections made,
        co_await DialNode(resources_, callee.first, callee.second, wanted, node_plan.secret()));
    connections_->merge(made);
  }
  if (expectation_) {
    connections_->merge(co_await expectation_->Await());
    expectation_.reset();
  }

  std::vector<int> watched;
  std::vector<std::string> far_nodes;
  for (const auto& [connection_id, socket] : *connections_) {
    const internal::NodePlan::Channel& channel = node_plan.channels().at(connection_id.channel);
    if (!channel.written_here()) EndWhenSilent(socket.get(), resources_.peer_timeout());
    // A worker may end a link itself, and then says why.
    if (connection_id.lane != ConnectionId::kValues) continue;
    watched.push_back(socket.get());
    far_nodes.push_back(channel.far_node());
  }
  if (!watched.empty()) monitor_.Spawn(ReportHangup(std::move(watched), std::move(far_nodes)));
  co_return connections_;
}

void PartConnections::Cut() const {
  for (const UniqueFd& socket : std::views::values(*connections_))
    shutdown(socket.get(), SHUT_RDWR);
}

Async<> PartConnections::ReportHangup(std::vector<int> sockets,
                                      std::vector<std::string> far_nodes) const {
  const absl::StatusOr<size_t> ended = co_await AwaitHangup(std::move(sockets));
  report_(ended.ok() ? LossOf(far_nodes[*ended], "its connection to node " +
                                                     Quote(resources_.node().name()) + " broke.")
                     : FailureOf(ToErrorValue(ended.status())));
}

}  // namespace daglane::daemon
