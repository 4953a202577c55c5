#include "worker/program/program.h"

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/tensor_file/tensor_file.h"
#include "core/value/proto_codec.h"
#include "core/value/python_type_tag.h"
#include "transport/gpu_staging.h"
#include "worker/ops/packed_weight.h"
#include "worker/program/packed_constants.h"

namespace daglane::worker {
namespace {

absl::StatusOr<Value> LoadConstant(const v1::ConstantDef& constant, const v1::PlannedValue& value) {
  std::vector<Cut> cuts(value.cuts_size());
  std::ranges::transform(value.cuts(), cuts.begin(), Cut::From<v1::Cut>);
  if (constant.has_file()) return LoadTensorFile(constant.file(), constant.key(), cuts);
  ASSIGN_OR_RETURN(Value whole, LiteralValue(constant));
  if (cuts.empty()) return whole;
  ASSIGN_OR_RETURN(Value part, CutTensor(whole.AsTensor(), cuts));
  return WithPythonType(std::move(part), PythonTypeOf(whole));
}

}  // namespace

absl::Status Program::Open(std::vector<UniqueFd> fds) {
  ASSIGN_OR_RETURN(gpu_, context_.gpu.Open());
  EndpointContext endpoint_context{.gpu = gpu_};
  if (!install_.ranks().empty()) {
    ASSIGN_OR_RETURN(communicators_, Communicators::Create(install_, context_, endpoint_context));
  }
  ASSIGN_OR_RETURN(endpoints_, OpenEndpoints(install_.wiring(), std::move(fds), endpoint_context));
  if (communicators_ != nullptr) communicators_->Connect(install_, endpoints_);
  counters_ =
      std::make_unique<ProgramCounters>(*endpoints_.recorder, context_.status, deployment());
  if (gpu_ == nullptr) packed_constants_ = ChooseConstantsToPack(install_);
  RETURN_IF_ERROR(Build());
  if (install_.program().steps().empty()) return absl::OkStatus();
  progress_ = {.graph = install_.graph(),
               .deployment = deployment(),
               .instance = install_.instance(),
               .max_inflight = static_cast<uint64_t>(install_.max_inflight()),
               .has_work = [this] { return HasWork(ExecutionOrder::Yield::kNever); },
               .has_ranks = communicators_ != nullptr};
  context_.execution_order.Enter(progress_);
  return absl::OkStatus();
}

Program::~Program() {
  context_.execution_order.Leave(progress_);
  if (communicators_ != nullptr) communicators_->Abort();
}

absl::Status Program::Introduce(const internal::Introduce& introduction) {
  if (communicators_ != nullptr) communicators_->Introduce(introduction);
  return Within(Quote(install_.actor()) + " cannot connect a channel", endpoints_.Connect());
}

absl::Status Program::CheckCanShareActor(const Program& other) const {
  if (install_.ranks().empty() || other.install_.ranks().empty() ||
      install_.graph() == other.install_.graph() ||
      !(install_.is_serving() || other.install_.is_serving()))
    return absl::OkStatus();
  return BadGraph("actors", Quote(install_.actor()), " also has a group or an NCCL edge in graph ",
                  Quote(other.install_.graph()),
                  ". One of the two batches, streams or lets executions overtake each other, so "
                  "their ranks could deadlock. Make them one graph, or tear that one down.");
}

absl::StatusOr<Task> Program::CreateTask(int index) const {
  const v1::PlannedTask& planned = install_.tasks().at(index);
  const TaskOptions options{
      .deployment = deployment(),
      .collectives = planned.has_meeting()
                         ? communicators_->CollectiveContextOf(planned.meeting(), gpu_)
                         : CollectiveContext(),
      .has_packed_weight = planned.args_size() > 1 && packed_constants_.contains(planned.args(1))};
  absl::StatusOr<Task> task =
      Task::Create(planned, install_.values(), SiteOf(index), *context_.actor, gpu_, options);
  if (task.ok()) return task;
  const char* field = planned.has_fold() ? ".reducer" : planned.has_op() ? ".op" : ".method";
  return BadGraph(ItemPath("tasks", install_.values().at(planned.results(0)).source()) + field,
                  Quote(planned.name()), " cannot run on ", Quote(install_.actor()), ": ",
                  task.status().message());
}

absl::Status Program::LoadConstants(absl::FunctionRef<absl::Status(int, const Value&)> place) {
  const auto constants = std::move(*install_.mutable_constants());
  for (const auto& [value, constant] : constants) {
    absl::StatusOr<Value> loaded = LoadConstant(constant, install_.values().at(value));
    if (loaded.ok() && packed_constants_.contains(value)) {
      // A file may have changed since the plan was made.
      const ValueType planned = TypeFromProto(install_.values().at(value));
      loaded = planned.Admits(*loaded) ? absl::StatusOr<Value>(PackWeight(loaded->AsTensor()))
                                       : BadArgument("it was planned as ", planned.ToString(),
                                                     ", but it is ", DescribeValue(*loaded), ".");
    }
    const absl::Status placed = loaded.ok() ? place(value, *loaded) : loaded.status();
    if (!placed.ok()) {
      return BadGraph(ItemPath("constants", install_.values().at(value).source()),
                      placed.message());
    }
  }
  return absl::OkStatus();
}

bool Program::RunsOnGpu(const v1::PlannedTask& task) const {
  return gpu_ != nullptr && task.has_op() && !task.has_fold() && task.op() != "identity" &&
         task.op() != "coalesce" && task.op() != "ready";
}

absl::StatusOr<Value> Program::PlacedConstant(const Value& loaded, bool on_gpu) const {
  return on_gpu && loaded.is_tensor() ? CopyToGpu(*gpu_, loaded.AsTensor())
                                      : context_.gpu.Restore(loaded);
}

void Program::SendFailure(ChannelWriter& writer, const absl::Status& cause, const Value& ticket,
                          int32_t task) const {
  const Value failure = TaskFailure(SiteOf(task), cause);
  if (gpu_ != nullptr) context_.gpu_monitor->CheckAfter(failure);
  WriteError(writer, failure, ticket);
}

void Program::SkipIfCallsAreMissing(uint64_t execution, const Precedents& precedents) const {
  if (context_.execution_order.LacksCalls(precedents))
    endpoints_.recorder->shared_counters().SetDeadline(execution, SharedCounters::kCallsMissing);
}

Value Program::OverdueError(uint64_t execution, int32_t task) const {
  const TaskSite site = SiteOf(task);
  const int64_t deadline = endpoints_.recorder->shared_counters().DeadlineOf(execution).value_or(0);
  const char* why = "had passed its deadline.";
  if (deadline == SharedCounters::kCancelled) why = "was cancelled.";
  if (deadline == SharedCounters::kCallsMissing)
    why =
        "had to follow calls from the same client, which stopped arriving. Wait for those calls "
        "before executing.";
  return PackError(
      {.code = deadline < SharedCounters::kEarliestDeadline ? ErrorCode::kCancelled
                                                            : ErrorCode::kDeadlinePassed,
       .message = absl::StrCat(site.ToString(), " was skipped, as its execution ", why),
       .task = std::string(site.task),
       .actor = std::string(site.actor),
       .node = std::string(site.node)});
}

void Program::TakePrecedents(Ticket& ticket, Precedents& mine) const {
  Precedents all;
  all.swap(ticket.precedents);
  for (const Precedent& each : all) {
    const bool is_mine = each.actor == install_.position();
    // Each rank has its ticket from the start signal.
    if (each.rule == Precedent::Rule::kAfterRanks) {
      if (progress_.has_ranks) mine.push_back(each);
      continue;
    }
    if (is_mine || each.actor == Precedent::kEveryActor) {
      mine.push_back(each);
      if (each.rule == Precedent::Rule::kAfterCallsOrSkip)
        context_.execution_order.ExpectCalls(each);
    }
    if (!is_mine) ticket.precedents.push_back(each);
  }
}

}  // namespace daglane::worker
