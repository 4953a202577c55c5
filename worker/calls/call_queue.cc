#include "worker/calls/call_queue.h"

#include <algorithm>

namespace daglane::worker {

bool CallQueue::HasRoomFor(const Task& task) const {
  return std::ranges::none_of(
      lines_, [&](const Line& line) { return line.task.get() == &task && line.is_full(); });
}

void CallQueue::Add(const std::shared_ptr<Task>& task, Call call) {
  const v1::MethodDef& settings = task->settings();
  auto line = std::ranges::find(lines_, task, &Line::task);
  if (line == lines_.end()) {
    line = lines_.insert(line, {.task = task});
    if (settings.max_wait_seconds() != 0)
      context_.alarms.insert(line->due = DeadlineIn(settings.max_wait_seconds()));
  }
  const auto older = settings.latest()
                         ? std::ranges::find(line->calls, call.listener, &Call::listener)
                         : line->calls.end();
  if (older != line->calls.end()) {
    older->listener->OnStart(older->ticket);
    older->listener->OnResult(older->number, Value::Skipped());
    line->calls.erase(older);
  }
  line->calls.push_back(std::move(call));
  line->has_grown = true;
}

bool CallQueue::CanStart(const Line& line) const {
  return (!context_.RunsConcurrently(line.task->is_async()) || context_.runner->has_room()) &&
         (line.is_full() || line.due == Deadline() || line.due <= Clock::now());
}

bool CallQueue::Runnable() const {
  return std::ranges::any_of(lines_, [this](const Line& line) { return CanStart(line); });
}

void CallQueue::Advance() {
  const auto line = std::ranges::find_if(lines_, [this](Line& each) {
    const bool may_grow = std::exchange(each.has_grown, false) && !each.is_full();
    return !may_grow && CanStart(each);
  });
  if (line == lines_.end()) return;
  const std::shared_ptr<Task> task = line->task;
  const auto end = line->calls.begin() +
                   static_cast<ptrdiff_t>(std::min(line->batch_size(), line->calls.size()));
  std::vector<Call> calls(std::make_move_iterator(line->calls.begin()),
                          std::make_move_iterator(end));
  line->calls.erase(line->calls.begin(), end);
  line->calls.empty() ? void(lines_.erase(line)) : lines_.splice(lines_.end(), lines_, line);
  Start(task, std::move(calls));
}

void CallQueue::Start(const std::shared_ptr<Task>& task, std::vector<Call> calls) {
  std::erase_if(calls, [&](const Call& call) {
    call.listener->OnStart(call.ticket);
    const Value cancelled = methods_.CheckCancelled(*task, call.ticket);
    if (IsError(cancelled)) call.listener->OnResult(call.number, cancelled);
    return IsError(cancelled);
  });
  if (calls.empty()) return;
  auto job = std::make_unique<Job>();
  job->Begin(task, /*execution=*/-1);
  for (Call& call : calls) job->Add(call.args, std::make_shared<Request>(next_request_++));
  auto answer = [calls = std::move(calls)](Job& finished) {
    for (size_t i = 0; i < calls.size(); ++i)
      calls[i].listener->OnResult(calls[i].number, std::move(finished.ResultsOf(i)[0]));
  };
  if (context_.RunsConcurrently(task->is_async()))
    return context_.runner->Start(std::move(job), std::move(answer));
  methods_.Announced(
      *task, [&] { job->Finish(CatchErrors([&] { return task->Invoke(job->Prepare()); })); });
  answer(*job);
}

}  // namespace daglane::worker
