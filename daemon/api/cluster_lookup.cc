#include "daemon/api/cluster_lookup.h"

#include <algorithm>
#include <future>

#include "core/base/status.h"
#include "core/base/text.h"
#include "daemon/api/stats_collector.h"

namespace daglane::daemon {
namespace {

// Starts `call(peer)` for each, so that they take only as long as the slowest.
template <class Call>
auto AskEach(std::span<const Peer* const> peers, const Call& call) {
  std::vector<std::future<decltype(call(*peers[0]))>> answers;
  answers.reserve(peers.size());
  for (const Peer* peer : peers)
    answers.push_back(std::async(std::launch::async, call, std::cref(*peer)));
  return answers;
}

template <class Items>
void SortByName(Items& items) {
  std::ranges::stable_sort(items, {}, &Items::value_type::name);
}

}  // namespace

absl::StatusOr<const Peer*> ClusterLookup::HolderOfGraph(const client::Target& graph) {
  peer_query_.SkipSilent();
  return graph.node.empty() ? peer_query_.WithGraph(graph.name) : peer_query_.OfNode(graph.node);
}

absl::StatusOr<const Peer*> ClusterLookup::HolderOfActor(const client::Target& actor) {
  peer_query_.SkipSilent();
  return actor.node.empty() ? peer_query_.WithActor(actor.name) : peer_query_.OfNode(actor.node);
}

absl::Status ClusterLookup::Teardown(const client::Target& graph, bool kill_actors) {
  const absl::StatusOr<GraphPtr> found = registry_.FindGraph(graph.name, graph.instance);
  if (!found.ok()) {
    ASSIGN_OR_RETURN(const Peer* holder, HolderOfGraph(graph));
    if (holder != nullptr) return holder->rpc().Teardown(graph, kill_actors);
    // An instance that has gone needs no more doing.
    return graph.instance == 0 ? Qualify(found.status()) : absl::OkStatus();
  }
  (*found)->TearDown("");
  std::vector<ActorPtr> here;
  std::vector<std::future<absl::Status>> elsewhere;
  const v1::GraphInfo info = kill_actors ? (*found)->Describe() : v1::GraphInfo();
  for (const v1::ActorInfo& actor : info.actors()) {
    // An actor whose node cannot be reached ends with its owner's session there.
    if (const absl::StatusOr<ActorPtr> worker =
            registry_.resources().actors().Find(actor.name(), actor.instance());
        worker.ok()) {
      here.push_back(*worker);
    } else if (const Peer* holder = peer_query_.OfNode(actor.node()).value_or(nullptr)) {
      elsewhere.push_back(std::async(std::launch::async, &client::DaemonStub::KillActor,
                                     holder->rpc(), client::Target::Of(actor), /*restart=*/false));
    }
  }
  registry_.Dispose({&*found, 1}, "", here);
  return absl::OkStatus();
}

absl::Status ClusterLookup::KillActor(const client::Target& actor, bool restart) {
  const absl::StatusOr<ActorPtr> found =
      registry_.resources().actors().Find(actor.name, actor.instance);
  if (found.ok()) {
    restart ? (*found)->worker()->Crash() : registry_.resources().actors().Stop({&*found, 1});
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const Peer* holder, HolderOfActor(actor));
  if (holder != nullptr) return holder->rpc().KillActor(actor, restart);
  return actor.instance == 0 ? Qualify(found.status()) : absl::OkStatus();
}

absl::StatusOr<v1::TraceResponse> ClusterLookup::Trace(const client::Target& graph, uint32_t tracer,
                                                       bool stop) {
  const absl::StatusOr<GraphPtr> found = registry_.FindGraph(graph.name, graph.instance);
  if (found.ok()) return TraceGraph(**found, tracer, stop);
  ASSIGN_OR_RETURN(const Peer* holder, HolderOfGraph(graph));
  if (holder == nullptr) return Qualify(found.status());
  return holder->rpc().Trace(graph, tracer, stop);
}

v1::ListResponse ClusterLookup::List(bool stats) {
  v1::ListResponse all;
  peer_query_.Complete();
  for (auto& answer : AskEach(peer_query_.Reached(),
                              [stats](const Peer& peer) { return peer.rpc().List(stats); })) {
    const absl::StatusOr<v1::ListResponse> listed = answer.get();
    listed.ok() ? all.MergeFrom(*listed) : all.add_warnings(ToUtf8(listed.status().message()));
  }
  for (const v1::Node& node : peer_query_.Nodes()) {
    if (!node.why_unreachable().empty()) all.add_warnings(node.why_unreachable());
  }
  if (stats) {
    for (v1::GraphInfo& graph : ObserveGraphs(registry_.Graphs()))
      *all.add_graphs() = std::move(graph);
    *all.add_nodes() = ObserveNode(registry_);
  } else {
    for (const GraphPtr& graph : registry_.Graphs()) *all.add_graphs() = graph->Describe();
  }
  for (const ActorPtr& actor : registry_.resources().actors().All())
    *all.add_actors() = actor->Describe();
  SortByName(*all.mutable_nodes());
  SortByName(*all.mutable_graphs());
  SortByName(*all.mutable_actors());
  return all;
}

absl::StatusOr<v1::DescribeResponse> ClusterLookup::Describe(const std::string& name) {
  v1::DescribeResponse response;
  if (const absl::StatusOr<GraphPtr> graph = registry_.FindGraph(name); graph.ok()) {
    *response.mutable_graph() = ObserveGraphs({&*graph, 1})[0];
    *response.mutable_plan() = (*graph)->plan();
  } else if (const absl::StatusOr<ActorPtr> worker = registry_.resources().actors().Find(name);
             worker.ok()) {
    *response.mutable_actor() = (*worker)->Describe();
  } else if (const Peer* holder = peer_query_.WithName(name)) {
    return holder->rpc().Describe(name);
  } else {
    return NothingCalled(name);
  }
  return response;
}

absl::StatusOr<v1::GetLogsResponse> ClusterLookup::GetLogs(const std::string& name) {
  const absl::StatusOr<v1::DescribeResponse> found = Describe(name);
  if (found.ok() && found->has_graph()) return LogsOf(found->graph());
  if (!found.ok() && !absl::IsNotFound(found.status())) return found.status();
  // What has ended may have left logs on any node.
  std::vector<const Peer*> peers = peer_query_.Reached();
  if (found.ok())
    std::erase_if(peers, [&](const Peer* peer) { return peer->name() != found->actor().node(); });
  v1::GetLogsResponse response;
  if (!found.ok() || peers.empty()) {
    for (const auto& log : registry_.resources().actors().Logs(name))
      *response.add_logs() = log->Read();
  }
  for (auto& answer : AskEach(peers, [&](const Peer& peer) { return peer.rpc().GetLogs(name); }))
    response.MergeFrom(answer.get().value_or(v1::GetLogsResponse()));
  if (response.logs().empty()) return NothingCalled(name);
  return response;
}

v1::GetLogsResponse ClusterLookup::LogsOf(const v1::GraphInfo& graph) {
  v1::GetLogsResponse response;
  for (const v1::ActorInfo& actor : graph.actors()) {
    if (actor.node() == registry_.name()) {
      for (const auto& log : registry_.resources().actors().Logs(actor.name()))
        *response.add_logs() = log->Read();
    } else if (const Peer* holder = peer_query_.OfNode(actor.node()).value_or(nullptr)) {
      response.MergeFrom(holder->rpc().GetLogs(actor.name()).value_or(v1::GetLogsResponse()));
    }
  }
  return response;
}

v1::Cluster ClusterLookup::GetCluster() {
  v1::Cluster cluster;
  *cluster.add_nodes() = registry_.resources().node();
  peer_query_.Complete();
  for (v1::Node& node : peer_query_.Nodes()) *cluster.add_nodes() = std::move(node);
  return cluster;
}

absl::Status ClusterLookup::NothingCalled(std::string_view name) const {
  std::vector<std::string> names;
  auto add = [&](const internal::Inventory& inventory) {
    names.insert(names.end(), inventory.graphs().begin(), inventory.graphs().end());
    for (const v1::Placement& actor : inventory.actors()) names.push_back(actor.name());
  };
  add(registry_.TakeInventory());
  for (const Peer* peer : peer_query_.Reached()) add(peer->inventory);
  return Qualify(absl::NotFoundError(absl::StrCat("there is no graph or actor called ", Quote(name),
                                                  ".", Suggest(name, names, std::identity()))));
}

}  // namespace daglane::daemon
