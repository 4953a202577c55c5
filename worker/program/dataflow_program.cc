// How a DataflowProgram chooses what to run, and runs it.
#include "worker/program/dataflow_program.h"

#include <algorithm>

#include "core/value/skipped_value.h"

namespace daglane::worker {

using Yield = ExecutionOrder::Yield;

bool DataflowProgram::HasWork(Yield yield) const {
  auto can_receive = [&](const Inlet& inlet) { return CanReceive(inlet); };
  if (std::ranges::any_of(inlets_, can_receive)) return true;
  if (live_.empty()) return false;
  auto can_send = [&](const Outlet& outlet) {
    return !outlet.queue.empty() && CanSend(*outlet.writer);
  };
  auto can_start = [&](const Stage& stage) { return NextToStart(stage, yield) != nullptr; };
  return has_results_ || std::ranges::any_of(outlets_, can_send) ||
         std::ranges::any_of(stages_, can_start);
}

bool DataflowProgram::AwaitsGpu() const {
  auto is_blocked = [](const Outlet& outlet) { return outlet.awaits_gpu && !outlet.queue.empty(); };
  return std::ranges::any_of(inlets_, &Inlet::is_prefetching) ||
         std::ranges::any_of(outlets_, is_blocked);
}

void DataflowProgram::Advance() {
  Route();
  if (std::exchange(must_join_, false)) {
    communicators_->Join();
    progress_.has_joined = true;
  }
  while (true) {
    // All that is quick comes first, so that what follows it has its whole queue to choose from.
    while (Stage* quick = OldestToStart(/*is_quick=*/true)) {
      Start(*quick);
      PassOnAllResults();
    }
    for (Outlet& outlet : outlets_) Flush(outlet);
    Stage* next = OldestToStart(/*is_quick=*/false);
    if (next == nullptr) break;
    Start(*next);
    Route();
    if (next->kind == Stage::Kind::kChoose) continue;
    // What could not leave may view the actor's memory, which its next call can change.
    for (Entry& entry : next->queue) {
      for (Value& result : entry.results) result = SettleResult(std::move(result), gpu_);
    }
    for (Outlet& outlet : outlets_) {
      for (auto& [frame, value] : outlet.queue) value = SettleResult(std::move(value), gpu_);
    }
    break;
  }
  ended_.clear();
  for (const Stage& stage : stages_) {
    const auto first = std::ranges::find(stage.queue, Entry::State::kWaiting, &Entry::state);
    if (first != stage.queue.end() && first->due != Deadline() && first->due > Clock::now())
      context_.alarms.insert(first->due);
  }
}

DataflowProgram::Stage* DataflowProgram::OldestToStart(bool is_quick) {
  Stage* next = nullptr;
  uint64_t oldest = ~uint64_t{0};
  for (Stage& stage : stages_) {
    if (is_quick != (stage.kind == Stage::Kind::kOp || stage.kind == Stage::Kind::kReady)) continue;
    const Entry* entry = NextToStart(stage, Yield::kToOlderWork);
    if (entry == nullptr || entry->frame->envelope.execution >= oldest) continue;
    oldest = entry->frame->envelope.execution;
    next = &stage;
  }
  return next;
}

bool DataflowProgram::MayStart(const Stage& stage, const Frame& frame, Yield yield) const {
  if (stage.kind != Stage::Kind::kMethod && stage.kind != Stage::Kind::kReady) return true;
  if (takes_one_execution_ && &frame != live_.front()) return false;
  return frame.precedents.empty() || context_.execution_order.Allows(frame.precedents, yield);
}

size_t DataflowProgram::BatchSizeOf(const Stage& stage, const Entry& first) {
  if (stage.kind == Stage::Kind::kRank) return first.frame->values[stage.args.back()].AsInt();
  return std::max(stage.task->settings().batch(), 1);
}

const DataflowProgram::Entry* DataflowProgram::NextToStart(const Stage& stage, Yield yield) const {
  const bool is_rank = stage.kind == Stage::Kind::kRank;
  if (stage.queue.empty() || (stage.kind == Stage::Kind::kChoose && has_chosen_) ||
      (is_rank && arriving_ != nullptr && arriving_ != &stage) ||
      (stage.is_concurrent && !context_.runner->has_room()))
    return nullptr;
  const Entry* first = nullptr;
  size_t missing = 1;
  for (auto entry = stage.queue.begin(); entry != stage.queue.end() && missing != 0; ++entry) {
    if (entry->state != Entry::State::kWaiting) continue;
    if (!MayStart(stage, *entry->frame, yield)) {
      if (is_unordered_) continue;
      break;
    }
    if (first == nullptr) missing = BatchSizeOf(stage, *(first = &*entry));
    --missing;
  }
  if (is_rank) {
    if (missing != 0) return nullptr;
    arriving_ = &stage;
    stage.task->group()->Arrive({});
    return stage.task->group()->AllArrived() ? first : nullptr;
  }
  if (first == nullptr || missing == 0) return first;
  const bool is_due = first->due == Deadline() || first->due <= Clock::now();
  return is_due && std::ranges::none_of(inlets_, &Inlet::expects_more) ? first : nullptr;
}

void DataflowProgram::TakeBatch(Stage& stage) {
  started_.clear();
  size_t size = 1;
  for (auto entry = stage.queue.begin(); entry != stage.queue.end() && started_.size() < size;
       ++entry) {
    Frame& frame = *entry->frame;
    if (entry->state != Entry::State::kWaiting) continue;
    if (!MayStart(stage, frame, Yield::kToOlderWork)) {
      if (is_unordered_) continue;
      break;
    }
    if (stage.kind == Stage::Kind::kMethod || stage.kind == Stage::Kind::kReady)
      SkipIfCallsAreMissing(frame.envelope.execution, frame.precedents);
    // The ranks all run what has been chosen for them.
    if (stage.kind != Stage::Kind::kRank && IsOverdue(frame.envelope.execution)) {
      Resolve(stage, *entry, OverdueError(frame.envelope.execution, stage.planned_task));
      continue;
    }
    if (started_.empty()) size = BatchSizeOf(stage, *entry);
    entry->state = Entry::State::kRunning;
    started_.push_back(&frame);
  }
}

void DataflowProgram::Start(Stage& stage) {
  TakeBatch(stage);
  if (started_.empty()) return;
  if (stage.kind == Stage::Kind::kChoose) {
    has_chosen_ = true;
    for (Entry& entry : stage.queue) {
      if (entry.state != Entry::State::kRunning) continue;
      TakeArguments(stage, *entry.frame);
      args_.clear();
      Resolve(stage, entry, started_.size());
    }
    return;
  }
  if (stage.task->settings().batch() != 0) counters_->CountBatch(started_.size());
  if (!stage.is_concurrent) return RunHere(stage);
  auto job = std::make_unique<Job>();
  FillJob(stage, *job);
  context_.runner->Start(std::move(job), [this, alive = std::weak_ptr(alive_), &stage,
                                          frames = started_](Job& finished) {
    if (!alive.expired()) TakeResults(stage, frames, finished);
  });
}

void DataflowProgram::FillJob(Stage& stage, Job& job) {
  job.Begin(stage.task, static_cast<int64_t>(started_[0]->envelope.execution));
  for (Frame* frame : started_) {
    TakeArguments(stage, *frame);
    job.Add(std::span(args_).first(stage.task->num_operands()), frame->request);
    args_.clear();
  }
}

void DataflowProgram::RunHere(Stage& stage) {
  FillJob(stage, job_);
  Value returned;
  if (stage.kind == Stage::Kind::kRank) {
    arriving_ = nullptr;
    has_chosen_ = false;
    returned = stage.task->group()->Enter();
  }
  auto invoke = [&] { returned = CatchErrors([&] { return stage.task->Invoke(job_.Prepare()); }); };
  const int64_t start = endpoints_.recorder->BeginStep();
  counters_->BeginTask(stage.planned_task);
  if (!IsPassedOn(returned)) {
    const bool may_take_long = routing_thread_ != nullptr && stage.kind == Stage::Kind::kMethod;
    may_take_long ? routing_thread_->RouteDuring(invoke) : invoke();
  }
  counters_->EndTask();
  for (const Frame* frame : started_) {
    endpoints_.recorder->EndStep({Position::Kind::kRun, stage.planned_task},
                                 frame->envelope.execution, start);
  }
  job_.Finish(std::move(returned));
  TakeResults(stage, started_, job_);
  counters_->Stop(inlets_[0].probe.position);
}

void DataflowProgram::TakeResults(Stage& stage, std::span<Frame* const> frames, Job& job) {
  // The frames are in the order of the queue.
  auto entry = stage.queue.begin();
  for (size_t position = 0; position < frames.size(); ++position) {
    entry = std::ranges::find(entry, stage.queue.end(), frames[position], &Entry::frame);
    const std::span<Value> results = job.ResultsOf(position);
    if (gpu_ != nullptr && IsError(results[0])) context_.gpu_monitor->CheckAfter(results[0]);
    entry->results.assign(std::make_move_iterator(results.begin()),
                          std::make_move_iterator(results.end()));
    entry->state = Entry::State::kDone;
  }
  has_results_ = true;
}

}  // namespace daglane::worker
