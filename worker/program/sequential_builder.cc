#include "worker/program/sequential_builder.h"

#include <ranges>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/proto_codec.h"

namespace daglane::worker {

SequentialProgram::Builder::Builder(SequentialProgram& program)
    : program_(program), install_(program.install_) {
  for (const internal::Wiring::Endpoint& endpoint : install_.wiring().endpoints()) {
    transports_[endpoint.channel()] = endpoint.transport();
  }
}

absl::Status SequentialProgram::Builder::Build() {
  // Steps point into this, so it must never move.
  program_.tasks_.reserve(install_.tasks_size());
  for (const v1::Step& planned : install_.program().steps()) {
    if (planned.has_receive()) {
      AddReceive(planned.receive());
    } else if (planned.has_send()) {
      AddSend(planned.send());
    } else {
      for (int i = 0; i <= planned.num_fused(); ++i) RETURN_IF_ERROR(AddRun(planned.run() + i));
    }
  }
  program_.registers_.resize(registers_.size());
  RETURN_IF_ERROR(program_.LoadConstants(
      [this](int value, const Value& loaded) { return PlaceConstant(value, loaded); }));
  MarkLastUses();
  FormChains();
  RETURN_IF_ERROR(ReserveTemporaries());
  return absl::OkStatus();
}

// A value whose tensors travel apart takes two steps: one asks for it, and one reads it. Over NCCL,
// the second is put off until the value's first use, so the tasks before that overlap the transfer.
void SequentialProgram::Builder::AddReceive(int channel) {
  const int value = install_.channel_values().at(channel);
  const v1::Transport transport = transports_.at(channel);
  Step step{.reader = program_.endpoints_.readers.at(channel).get(),
            .value = {RegisterOf(value)},
            .probe = program_.endpoints_.ProbeOf(channel, Position::Kind::kReceive)};
  if (HasTensorPath(transport)) {
    program_.steps_.emplace_back(step).prefetch = true;
    step.awaits_gpu = true;
  }
  if (transport == v1::TRANSPORT_NCCL) {
    postponed_[value] = step;
  } else {
    program_.steps_.push_back(step);
  }
}

void SequentialProgram::Builder::AddSend(int channel) {
  Step& step = program_.steps_.emplace_back();
  const int value = install_.channel_values().at(channel);
  const Maker& maker = makers_.at(value);
  step.writer = program_.endpoints_.writers.at(channel).get();
  // A slot is free only once the reader's GPU has finished with it.
  step.awaits_gpu = transports_.at(channel) == v1::TRANSPORT_CUDA_IPC;
  step.value.reg = RegisterOf(value);
  step.planned_task = maker.planned_task;
  maker.task->CountUse(maker.result);
  step.probe = program_.endpoints_.ProbeOf(channel, Position::Kind::kSend);
  // A channel with a reader here stays inside the process, and has nothing to lend.
  if (program_.endpoints_.readers.contains(channel)) return;
  maker.task->LendFrom(maker.result, step.writer);
  lent_.insert(step.value.reg);
}

absl::Status SequentialProgram::Builder::AddRun(int index) {
  const v1::PlannedTask& planned = install_.tasks().at(index);
  for (const int arg : planned.args()) {
    if (auto read = postponed_.extract(arg)) program_.steps_.push_back(std::move(read.mapped()));
    if (const auto maker = makers_.find(arg); maker != makers_.end())
      maker->second.task->CountUse(maker->second.result);
  }
  Step& step = program_.steps_.emplace_back();
  ASSIGN_OR_RETURN(Task task, program_.CreateTask(index));
  step.task = &program_.tasks_.emplace_back(std::move(task));
  step.planned_task = index;
  step.probe.position = {Position::Kind::kRun, index};
  const bool on_gpu = program_.RunsOnGpu(planned);
  for (const int arg : planned.args())
    step.args.push_back({RegisterOf(on_gpu && install_.constants().contains(arg) ? ~arg : arg)});
  program_.args_.resize(std::max(program_.args_.size(), step.args.size()));
  // A result is new here, so its register is too.
  step.value.reg = static_cast<uint32_t>(registers_.size());
  for (const int result : planned.results()) {
    RegisterOf(result);
    makers_[result] = {step.task, index, step.num_results++};
  }
  return absl::OkStatus();
}

absl::Status SequentialProgram::Builder::PlaceConstant(int value, const Value& loaded) {
  for (const int key : {value, ~value}) {
    const auto found = registers_.find(key);
    if (found == registers_.end()) continue;
    constants_.push_back(found->second);
    ASSIGN_OR_RETURN(program_.registers_[found->second],
                     program_.PlacedConstant(loaded, /*on_gpu=*/key == ~value));
  }
  return absl::OkStatus();
}

// Going backwards, a register is live from a use up to the step that fills it.
void SequentialProgram::Builder::MarkLastUses() {
  std::vector<bool> live(registers_.size());
  for (const uint32_t reg : constants_) live[reg] = true;
  auto use = [&](Operand& operand) {
    operand.last = !live[operand.reg];
    live[operand.reg] = true;
  };
  for (Step& step : std::views::reverse(program_.steps_)) {
    if (step.prefetch) continue;
    if (step.writer != nullptr) use(step.value);
    const uint32_t filled = step.reader != nullptr ? 1 : step.num_results;
    for (uint32_t reg = step.value.reg; reg < step.value.reg + filled; ++reg) {
      if (!live[reg]) program_.unread_.push_back(reg);
      live[reg] = false;
    }
    for (Operand& arg : std::views::reverse(step.args)) use(arg);
  }
}

// On a GPU each op has a kernel of its own.
void SequentialProgram::Builder::FormChains() {
  if (program_.gpu_ != nullptr) return;
  auto starts_anew = [&](const Step& step) {
    return step.task == nullptr || !install_.tasks().at(step.planned_task).chained();
  };
  for (auto first = program_.steps_.begin(); first != program_.steps_.end();) {
    const auto end = std::find_if(first + 1, program_.steps_.end(), starts_anew);
    if (end - first > 1) FormChain({first, end});
    first = end;
  }
}

void SequentialProgram::Builder::FormChain(std::span<Step> steps) {
  std::vector<FusedElementwise::Link> links(steps.size());
  absl::flat_hash_set<uint32_t> ending;
  for (size_t i = steps.size(); i-- > 0;) {
    const uint32_t result = steps[i].value.reg;
    links[i] = {.op = FindOp(install_.tasks().at(steps[i].planned_task).op())->op,
                .result = result,
                .is_kept = !ending.contains(result)};
    if (!links[i].is_kept) tiled_.insert(result);
    for (const Operand arg : steps[i].args) {
      links[i].args.push_back(arg.reg);
      if (arg.last) ending.insert(arg.reg);
    }
  }
  steps[0].chain = &program_.chains_.emplace_back(std::move(links));
}

size_t SequentialProgram::Builder::TemporaryOf(const Step& step) const {
  const v1::PlannedTask& task = install_.tasks().at(step.planned_task);
  if (!task.has_op() || task.op() == "identity" || task.op() == "coalesce" ||
      lent_.contains(step.value.reg))
    return 0;
  const v1::PlannedValue& result = install_.values().at(task.results(0));
  const ValueType type = TypeFromProto(result);
  const size_t bytes = type.Bytes().value_or(0);
  if (bytes == 0) return 0;
  if (tiled_.contains(step.value.reg) &&
      bytes / SizeOf(type.dtype.value_or(DType{})) > kTileElements)
    return 0;
  // The shape comes first, in whole cache lines.
  return bytes + (static_cast<size_t>(result.shape().dims_size() + 7) / 8 * 64);
}

// The memory of a GPU comes from the driver's pool, which keeps what it has once given.
absl::Status SequentialProgram::Builder::ReserveTemporaries() {
  if (program_.gpu_ != nullptr) return absl::OkStatus();
  Reservation& reservation = program_.temporaries_;
  std::vector<size_t> sizes(program_.registers_.size());
  for (const Step& step : program_.steps_) {
    if (step.task == nullptr) continue;
    sizes[step.value.reg] = TemporaryOf(step);
    if (sizes[step.value.reg] != 0) reservation.Begin(sizes[step.value.reg]);
    for (const Operand arg : step.args) {
      if (arg.last && sizes[arg.reg] != 0) reservation.End(std::exchange(sizes[arg.reg], 0));
    }
  }
  if (reservation.Commit()) return absl::OkStatus();
  return absl::ResourceExhaustedError("there is no memory for the temporaries of " +
                                      Quote(install_.actor()) + ".");
}

}  // namespace daglane::worker
