#include "worker/control/process_groups.h"

#include "absl/base/no_destructor.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/error_value.h"
#include "worker/control/this_worker.h"

namespace daglane::worker {

ProcessGroups& ProcessGroups::OfThisProcess() {
  static absl::NoDestructor<ProcessGroups> groups;
  return *groups;
}

absl::StatusOr<std::shared_ptr<group::ProcessGroup>> ProcessGroups::Join(
    const internal::GroupMessage::Join& join) {
  if (this_worker.commands == nullptr) return BadArgument("only an actor can join a process group");
  ASSIGN_OR_RETURN(auto sockets, ControlSocket::Pair());
  auto show_wait = [](std::string_view text) { this_worker.status->waiting.Set(text); };
  ASSIGN_OR_RETURN(std::shared_ptr<group::ProcessGroup> group,
                   group::ProcessGroup::Start(std::move(sockets.first), show_wait));
  this_worker.commands->NotifyJoin(join, sockets.second.fd());
  const std::scoped_lock lock(mutex_);
  std::erase_if(groups_, [](const auto& each) { return each.expired(); });
  groups_.push_back(group);
  has_joined = true;
  return group;
}

void ProcessGroups::CountCall(std::string_view method) {
  const std::scoped_lock lock(mutex_);
  for (const std::weak_ptr<group::ProcessGroup>& each : groups_) {
    if (const auto group = each.lock()) group->NoteCall(method);
  }
}

void ProcessGroups::NoteRaise(group::ExecutionId execution, std::string_view method,
                              const Value& error) {
  const std::scoped_lock lock(mutex_);
  if (groups_.empty()) return;
  const ErrorInfo raised = UnpackError(error);
  const std::string reason = absl::StrCat("has raised in ", Quote(method), ": ", raised.type,
                                          raised.type.empty() ? "" : ": ", raised.message);
  for (const std::weak_ptr<group::ProcessGroup>& each : groups_) {
    if (const auto group = each.lock()) group->NoteRaise(execution, method, reason);
  }
}

}  // namespace daglane::worker
