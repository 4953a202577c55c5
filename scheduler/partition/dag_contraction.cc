#include "scheduler/partition/dag_contraction.h"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace daglane::scheduler {
namespace {

// The room between two vertices at first, into which others are pushed.
constexpr int64_t kSpacing = 1 << 20;
// How many edges may be followed for each edge of the graph, and for each merge.
constexpr int64_t kEffort = 64;

}  // namespace

Contraction::Contraction(std::vector<std::vector<int>> users)
    : users_(std::move(users)), parents_(users_.size()), positions_(users_.size()) {
  std::iota(parents_.begin(), parents_.end(), 0);
  for (const int vertex : parents_) {
    positions_[vertex] = vertex * kSpacing;
    allowance_ += kEffort * std::ssize(users_[vertex]);
  }
}

int Contraction::Find(int vertex) {
  while (parents_[vertex] != vertex) vertex = parents_[vertex] = parents_[parents_[vertex]];
  return vertex;
}

void Contraction::TryMerge(int from, int to) {
  from = Find(from);
  to = Find(to);
  if (from == to) return;
  allowance_ = std::max(allowance_, kEffort);
  if (!Push(from, to)) {
    for (const auto& [set, position] : std::views::reverse(pushed_)) positions_[set] = position;
    return;
  }
  parents_[from] = to;
  std::erase_if(users_[from], [&](int user) { return Find(user) == to; });
  if (users_[from].size() > users_[to].size()) users_[from].swap(users_[to]);
  users_[to].insert(users_[to].end(), users_[from].begin(), users_[from].end());
  users_[from] = {};
}

bool Contraction::Push(int from, int to) {
  pushed_ = {{from, std::exchange(positions_[from], positions_[to])}};
  for (size_t next = 0; next < pushed_.size(); ++next) {
    const int set = pushed_[next].first;
    for (const int member : users_[set]) {
      if (--allowance_ < 0) return false;
      const int user = Find(member);
      if (user == to && set != from) return false;
      if (user == to || user == set || positions_[user] > positions_[set]) continue;
      pushed_.emplace_back(user, std::exchange(positions_[user], positions_[set] + 1));
    }
  }
  return true;
}

}  // namespace daglane::scheduler
