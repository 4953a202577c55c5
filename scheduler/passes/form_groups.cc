// Meetings of the same actors in the same order share a group. In it each rank has one channel to
// each node, which all the other ranks there read. Those also carry what the ranks agree before
// NCCL moves any data.
#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "core/base/gpu_uuid.h"
#include "core/base/text.h"
#include "scheduler/ir/plan_queries.h"
#include "scheduler/passes/passes.h"

namespace daglane::scheduler {
namespace {

class Former {
 public:
  Former(const ValidatedGraph& graph, v1::Plan& plan) : graph_(graph), plan_(plan) {}

  v1::Meeting Arrange(const GraphMeeting& meeting, std::optional<DType> dtype) {
    const std::vector<int>& actors = meeting.actors;
    v1::Meeting planned;
    planned.set_communicator(GroupOf(actors));
    if (const std::optional<int> source = meeting.communicator) {
      planned.set_nccl(SuppliedCommunicator(graph_, *source, plan_));
      planned.set_reason("It names the communicator " +
                         Quote(graph_.def->communicators(*source).name()) + ".");
      return planned;
    }
    const bool one_node =
        plan_.communicators(planned.communicator()).backend() == v1::TRANSPORT_SHM;
    const std::string_view host =
        one_node ? "shared memory" : "shared memory within each node, and TCP between them";
    std::string obstacle = WhyNotNccl(actors);
    if (const std::string lacks = meeting.collective ? meeting.collective->NcclLacks(dtype) : "";
        obstacle.empty() && !lacks.empty())
      obstacle = "NCCL lacks " + lacks;
    if (obstacle.empty()) planned.set_nccl(NcclOf(actors));
    planned.set_reason(
        obstacle.empty()
            ? absl::StrCat("Each rank has a GPU of its own. What NCCL cannot take goes through ",
                           host, ".")
            : absl::StrCat(obstacle, ", so tensors go through ", host, "."));
    return planned;
  }

 private:
  std::string WhyNotNccl(const std::vector<int>& actors) const {
    if (actors.size() == 1) return "There is one rank";
    std::map<std::pair<std::string_view, std::string_view>, int> holders;
    std::set<std::string_view> nodes_with_mig;
    for (const int actor : actors) {
      if (GpuOf(plan_, actor).empty()) return Quote(NameOf(plan_, actor)) + " has no GPU";
      const int holder =
          holders.emplace(std::pair(NodeOf(plan_, actor), GpuOf(plan_, actor)), actor)
              .first->second;
      if (holder != actor)
        return absl::StrCat(Quote(NameOf(plan_, holder)), " and ", Quote(NameOf(plan_, actor)),
                            " share a GPU");
      if (IsMigInstance(GpuOf(plan_, actor)) && !nodes_with_mig.insert(NodeOf(plan_, actor)).second)
        return "NCCL may refuse two MIG instances of one node";
    }
    return "";
  }

  int AddCommunicator(v1::Transport backend, const std::vector<int>& actors) {
    v1::Communicator& communicator = *plan_.add_communicators();
    communicator.set_backend(backend);
    communicator.mutable_actors()->Assign(actors.begin(), actors.end());
    return plan_.communicators_size() - 1;
  }

  int NcclOf(const std::vector<int>& actors) {
    const auto known = nccl_.find(actors);
    return known != nccl_.end() ? known->second
                                : nccl_[actors] = AddCommunicator(v1::TRANSPORT_NCCL, actors);
  }

  int GroupOf(const std::vector<int>& actors) {
    if (const auto known = groups_.find(actors); known != groups_.end()) return known->second;
    std::map<std::string_view, std::vector<int>> by_node;
    for (const int actor : actors) by_node[NodeOf(plan_, actor)].push_back(actor);
    const int group =
        AddCommunicator(by_node.size() == 1 ? v1::TRANSPORT_SHM : v1::TRANSPORT_TCP, actors);
    v1::PlannedValue& talk = *plan_.add_values();
    talk.set_name(absl::StrCat("(group ", group, ")"));
    talk.set_origin(v1::PlannedValue::ORIGIN_GROUP);
    for (const int writer : actors) {
      for (auto [node, readers] : by_node) {
        std::erase(readers, writer);
        if (readers.empty()) continue;
        v1::Channel& channel = *plan_.add_channels();
        channel.set_value(plan_.values_size() - 1);
        channel.set_transport(node == NodeOf(plan_, writer) ? v1::TRANSPORT_SHM
                                                            : v1::TRANSPORT_TCP);
        channel.set_writer(writer);
        channel.mutable_readers()->Assign(readers.begin(), readers.end());
        channel.set_communicator(group);
      }
    }
    return groups_[actors] = group;
  }

  const ValidatedGraph& graph_;
  v1::Plan& plan_;
  std::map<std::vector<int>, int> groups_;
  std::map<std::vector<int>, int> nccl_;
};

}  // namespace

absl::Status FormGroups(const ValidatedGraph& graph, const Environment& /*environment*/,
                        v1::Plan& plan) {
  Former former(graph, plan);
  v1::Meeting planned;
  for (int index = 0; index < plan.tasks_size(); ++index) {
    const GraphTask& task = graph.tasks[index];
    if (!task.meeting) continue;
    const GraphMeeting& meeting = graph.meetings[*task.meeting];
    if (index == 0 || graph.tasks[index - 1].meeting != task.meeting) {
      planned = former.Arrange(meeting, graph.values[task.first_result].type.dtype);
      planned.set_number(*task.meeting);
    }
    *plan.mutable_tasks(index)->mutable_meeting() = planned;
    if (meeting.collective) *plan.mutable_tasks(index)->mutable_attrs() = meeting.attrs;
  }
  return absl::OkStatus();
}

}  // namespace daglane::scheduler
