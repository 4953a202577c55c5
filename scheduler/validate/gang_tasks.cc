#include "scheduler/validate/gang_tasks.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "absl/container/flat_hash_map.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/proto_codec.h"

namespace daglane::scheduler {
namespace {

std::string ActorName(const ValidatedGraph& graph, int actor) {
  return Quote(graph.def->actors(actor).name());
}

// Follows first arguments back to a value that is on an actor, and gives that to all on the way.
// For an unplaced op that is its first argument that a task makes.
absl::Status InferActor(ValidatedGraph& graph, int index) {
  std::vector<int> way;
  int actor = 0;
  while (graph.tasks[index].actor == GraphTask::kAsItsArgument) {
    const GraphTask& task = graph.tasks[index];
    const std::string path = ItemPath("tasks", task.source);
    if (way.size() > graph.tasks.size())
      return BadGraph(path, "the graph has a cycle: ", Quote(task.name()), " depends on itself.");
    way.push_back(index);
    const auto made =
        std::ranges::find_if(task.args, [&](int arg) { return graph.values[arg].is_result(); });
    if (made != task.args.begin() && task.op == nullptr) {
      return BadGraph(path + ".args", Quote(graph.values[task.args[0]].name),
                      " is on no actor, so ",
                      task.fold ? Quote(task.name()) + " needs an 'actor' to run on."
                                : "it cannot be a rank. Put it on one with 'op: identity'.");
    }
    if (made == task.args.end()) {
      actor = 0;
      break;
    }
    actor = graph.values[*made].writer;
    index = graph.values[*made].task;
    // A rank or a fold counts on its argument's staying where it is.
    if (task.op == nullptr) graph.tasks[index].is_unplaced = false;
  }
  for (const int each : way)
    graph.values[graph.tasks[each].first_result].writer = graph.tasks[each].actor = actor;
  return absl::OkStatus();
}

// `tasks` are in rank order.
absl::Status AddMeeting(ValidatedGraph& graph, std::span<const int> tasks, GraphMeeting meeting) {
  const GraphTask& first = graph.tasks[tasks[0]];
  const std::string path = ItemPath("tasks", first.source);
  if (std::ssize(tasks) > kMaxGroupSize)
    return BadGraph(path, "a group may have at most ", kMaxGroupSize, " ranks, not ", tasks.size(),
                    ".");
  for (const int index : tasks) {
    GraphTask& task = graph.tasks[index];
    if (std::ranges::count(meeting.actors, task.actor) != 0) {
      return BadGraph(path + ".args", "each rank of ", Quote(task.def->name()),
                      " needs an actor of its own, but two are on ", ActorName(graph, task.actor),
                      ".");
    }
    meeting.actors.push_back(task.actor);
    task.meeting = static_cast<int>(graph.meetings.size());
  }
  graph.meetings.push_back(std::move(meeting));
  return absl::OkStatus();
}

using Groups = std::vector<std::vector<int>>;

absl::StatusOr<Groups> ReadGroups(const Value& listed, CollectiveOp op, int num_ranks) {
  auto is_list = [](const Value& value) {
    return value.kind() == Value::Kind::kList && value.size() != 0;
  };
  if (op == CollectiveOp::kPermute)
    return BadArgument("collective_permute takes pairs, and no groups");
  if (!is_list(listed) || !std::ranges::all_of(listed.AsList(), is_list))
    return BadArgument("groups must be lists of ranks, such as [[0, 1], [2, 3]]");
  Groups groups;
  std::vector<bool> seen(num_ranks);
  for (const Value& group : listed.AsList()) {
    if (op != CollectiveOp::kAllReduce && group.size() != listed[0].size())
      return BadArgument("only the groups of all_reduce may differ in size");
    groups.emplace_back();
    for (const Value& rank : group.AsList()) {
      if (rank.kind() != Value::Kind::kInt || rank.AsInt() < 0 || rank.AsInt() >= num_ranks)
        return BadArgument("groups takes ranks from 0 to ", num_ranks - 1);
      if (seen[rank.AsInt()]) return BadArgument("rank ", rank.AsInt(), " is in groups twice");
      seen[rank.AsInt()] = true;
      groups.back().push_back(static_cast<int>(rank.AsInt()));
    }
  }
  if (const auto missing = std::ranges::find(seen, false); missing != seen.end())
    return BadArgument("rank ", missing - seen.begin(), " is in none of the groups");
  return groups;
}

// Ray's class has three collectives, and they have no settings but `reduce`.
absl::Status CheckSupplied(const ValidatedGraph& graph, const GraphMeeting& meeting,
                           int communicator, const Collective& collective) {
  const std::string name = Quote(graph.def->communicators(communicator).name());
  if (!std::ranges::is_permutation(meeting.actors, graph.communicators[communicator]))
    return BadArgument("its ranks must be exactly the actors of the communicator ", name);
  if (collective.op != CollectiveOp::kAllReduce &&
      meeting.actors != graph.communicators[communicator])
    return BadArgument("its ranks must be in the order that the communicator ", name,
                       " gives them");
  if (!collective.reduces() && collective.op != CollectiveOp::kAllGather)
    return BadArgument("the communicator ", name,
                       " can run only all_reduce, all_gather and reduce_scatter");
  if (collective.scale != 1 || collective.split_dim != 0 || collective.join_dim != 0 ||
      IsBitwise(collective.reduce))
    return BadArgument("the communicator ", name,
                       " takes no scale, no dim and no bitwise reduction");
  return absl::OkStatus();
}

// Its ranks are the tasks from `first` on.
absl::Status AddCollective(ValidatedGraph& graph, int first, CollectiveOp op) {
  const v1::TaskDef& def = *graph.tasks[first].def;
  auto refuse = [&, path = ItemPath("tasks", graph.tasks[first].source)](const absl::Status& why) {
    return BadGraph(path + ".attrs", Quote(def.name()), " cannot apply ", def.op(), ": ",
                    why.message(), ".");
  };
  Groups groups(1, std::vector<int>(def.args_size()));
  std::iota(groups[0].begin(), groups[0].end(), 0);
  GraphMeeting meeting;
  auto& entries = *meeting.attrs.mutable_map()->mutable_entries();
  // Sorted, so that the plan is the same each time.
  for (const auto& [key, value] :
       std::map<std::string, v1::Value>(def.attrs().begin(), def.attrs().end())) {
    const absl::StatusOr<Value> read = FromProto(value);
    if (!read.ok()) return refuse(read.status());
    if (key == "groups") {
      absl::StatusOr<Groups> listed = ReadGroups(*read, op, def.args_size());
      if (!listed.ok()) return refuse(listed.status());
      groups = *std::move(listed);
    } else if (key == "communicator") {
      const auto& supplied = graph.def->communicators();
      const auto found =
          std::ranges::find(supplied, value.string_value(), &v1::CommunicatorDef::name);
      if (found == supplied.end())
        return refuse(BadArgument("there is no communicator called ", Quote(value.string_value())));
      meeting.communicator = static_cast<int>(found - supplied.begin());
    } else {
      entries.Add()->set_key(key);
      *entries.rbegin()->mutable_value() = value;
    }
  }
  ASSIGN_OR_RETURN(const Value attrs, FromProto(meeting.attrs));
  for (std::vector<int>& group : groups) {
    const absl::StatusOr<Collective> collective =
        Collective::Parse(op, attrs, static_cast<int>(group.size()));
    if (!collective.ok()) return refuse(collective.status());
    meeting.collective = *collective;
    for (int& rank : group) rank += first;
    RETURN_IF_ERROR(AddMeeting(graph, group, meeting));
    if (!meeting.communicator) continue;
    const absl::Status fits =
        CheckSupplied(graph, graph.meetings.back(), *meeting.communicator, *collective);
    if (!fits.ok()) return refuse(fits);
  }
  return absl::OkStatus();
}

// `calls` has those of each member.
absl::Status AddCalls(ValidatedGraph& graph, int group, const Groups& calls) {
  const auto [fewest, most] = std::ranges::minmax_element(calls, {}, &std::vector<int>::size);
  if (fewest->size() != most->size()) {
    const GraphTask& alone = graph.tasks[(*most)[fewest->size()]];
    return BadGraph(ItemPath("tasks", alone.source) + ".group", Quote(alone.name()),
                    " would wait for ever, as ",
                    ActorName(graph, graph.groups[group][fewest - calls.begin()]), " makes ",
                    Count(fewest->size(), "call"), " in group ", Quote(alone.def->group()), " and ",
                    ActorName(graph, alone.actor), " makes ", most->size(), ".");
  }
  std::vector<int> tasks(calls.size());
  for (size_t turn = 0; turn < most->size(); ++turn) {
    std::ranges::transform(calls, tasks.begin(),
                           [&](const std::vector<int>& own) { return own[turn]; });
    RETURN_IF_ERROR(AddMeeting(graph, tasks, {}));
  }
  return absl::OkStatus();
}

absl::Status AddGroupCalls(ValidatedGraph& graph) {
  absl::flat_hash_map<std::string_view, int> positions;
  for (const v1::GroupDef& group : graph.def->groups())
    positions.emplace(group.name(), positions.size());
  std::vector<Groups> calls(graph.groups.size());
  for (int index = 0; index < std::ssize(graph.tasks); ++index) {
    const GraphTask& task = graph.tasks[index];
    const std::string& name = task.def->group();
    if (name.empty()) continue;
    const std::string path = ItemPath("tasks", task.source) + ".group";
    const auto group = positions.find(name);
    if (group == positions.end()) {
      return BadGraph(path, "there is no group called ", Quote(name), ".",
                      Suggest(name, graph.def->groups(), std::mem_fn(&v1::GroupDef::name)));
    }
    const std::vector<int>& members = graph.groups[group->second];
    const auto member = std::ranges::find(members, task.actor);
    if (member == members.end())
      return BadGraph(path, ActorName(graph, task.actor), " is not in group ", Quote(name), ".");
    calls[group->second].resize(members.size());
    calls[group->second][member - members.begin()].push_back(index);
  }
  for (int group = 0; group < std::ssize(calls); ++group) {
    if (!calls[group].empty()) RETURN_IF_ERROR(AddCalls(graph, group, calls[group]));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status FindMeetings(ValidatedGraph& graph) {
  for (int index = 0; index < std::ssize(graph.tasks); ++index)
    RETURN_IF_ERROR(InferActor(graph, index));
  for (int index = 0; index < std::ssize(graph.tasks); ++index) {
    const GraphTask& task = graph.tasks[index];
    if (task.collective && !task.meeting)
      RETURN_IF_ERROR(AddCollective(graph, index, *task.collective));
  }
  return AddGroupCalls(graph);
}

}  // namespace daglane::scheduler
