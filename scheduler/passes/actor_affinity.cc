#include "scheduler/passes/actor_affinity.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "absl/container/flat_hash_map.h"

namespace daglane::scheduler {
namespace {

// The collectives of a mesh are not chosen yet, but they are its actors' heaviest traffic.
constexpr double kMeshBytes = 1 << 30;

// Union-find over the actors, and after them one anchor for each node.
class Joiner {
 public:
  Joiner(std::vector<ActorGroup> groups, std::span<const int64_t> room)
      : groups_(std::move(groups)),
        num_actors_(static_cast<int>(groups_.size())),
        room_(room),
        most_room_(std::ranges::max(room)),
        parents_(groups_.size() + room.size()) {
    std::iota(parents_.begin(), parents_.end(), 0);
    for (int node = 0; node < std::ssize(room); ++node) groups_.push_back({.node = node});
    for (int actor = 0; actor < num_actors_; ++actor) {
      if (groups_[actor].node != kAnyNode) TryJoin(actor, num_actors_ + groups_[actor].node);
    }
  }

  void TryJoin(int a, int b) {
    a = Root(a == kClient ? num_actors_ : a);
    b = Root(b);
    if (groups_[a].actors.size() < groups_[b].actors.size()) std::swap(a, b);
    ActorGroup& kept = groups_[a];
    ActorGroup& gone = groups_[b];
    if (a == b || (kept.node != gone.node && kept.node != kAnyNode && gone.node != kAnyNode))
      return;
    const int node = std::max(kept.node, gone.node);
    if (kept.demand + gone.demand > (node == kAnyNode ? most_room_ : room_[node])) return;
    kept.node = node;
    kept.demand += gone.demand;
    kept.actors.insert(kept.actors.end(), gone.actors.begin(), gone.actors.end());
    gone.actors.clear();
    parents_[b] = a;
  }

  std::vector<ActorGroup> Finish() && {
    std::erase_if(groups_, [](const ActorGroup& group) { return group.actors.empty(); });
    return std::move(groups_);
  }

 private:
  int Root(int member) {
    while (parents_[member] != member) member = parents_[member] = parents_[parents_[member]];
    return member;
  }

  std::vector<ActorGroup> groups_;
  int num_actors_;
  std::span<const int64_t> room_;
  int64_t most_room_;
  std::vector<int> parents_;
};

}  // namespace

// A value with a hint is presumably a tensor that is worth the trouble.
double GuessBytes(const GraphValue& value) {
  if (const std::optional<size_t> bytes = value.type.Bytes()) return static_cast<double>(*bytes);
  return value.hint != nullptr ? 1 << 20 : 16 << 10;
}

std::vector<Traffic> MeasureTraffic(const ValidatedGraph& graph) {
  std::vector<Traffic> traffic;
  absl::flat_hash_map<std::pair<int, int>, size_t> positions;
  for (const GraphValue& value : graph.values) {
    const auto asked = value.hint ? value.hint->transport() : v1::TransportHint::TRANSPORT_AUTO;
    for (const int reader : value.readers) {
      if (reader == value.writer) continue;
      const auto [a, b] = std::minmax(value.writer, reader);
      const auto [found, is_new] = positions.emplace(std::pair(a, b), traffic.size());
      Traffic& pair = is_new ? traffic.emplace_back(Traffic{a, b}) : traffic[found->second];
      pair.bytes += GuessBytes(value);
      pair.same_gpu |= asked == v1::TransportHint::TRANSPORT_CUDA_IPC;
      pair.different_gpus |= asked == v1::TransportHint::TRANSPORT_NCCL && !value.communicator;
    }
  }
  for (const std::vector<int>& mesh : graph.meshes) {
    for (const int actor : std::span(mesh).subspan(1))
      traffic.push_back({mesh[0], actor, kMeshBytes});
  }
  std::ranges::stable_sort(traffic, std::greater(), [](const Traffic& pair) {
    return std::pair(pair.same_gpu, pair.bytes);
  });
  return traffic;
}

std::vector<ActorGroup> JoinGroups(std::vector<ActorGroup> groups, std::span<const Traffic> traffic,
                                   std::span<const int64_t> room) {
  Joiner joiner(std::move(groups), room);
  for (const Traffic& pair : traffic) joiner.TryJoin(pair.a, pair.b);
  return std::move(joiner).Finish();
}

}  // namespace daglane::scheduler
