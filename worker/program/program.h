// An actor's part of one graph: what its two kinds share.
//
// A SequentialProgram takes one execution at a time through a fixed list of steps, and is the
// faster. A DataflowProgram chooses among the executions that wait for each task.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "daglane/internal/control.pb.h"
#include "transport/setup/open_endpoints.h"
#include "worker/program/communicators.h"
#include "worker/program/program_counters.h"
#include "worker/program/task.h"

namespace daglane::worker {

class Program {
 public:
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  virtual ~Program();

  // Finds the methods, loads the constants and opens the channels. A fault in the graph is reported
  // as BadGraph describes.
  absl::Status Open(std::vector<UniqueFd> fds);

  // The answer to Install, and the command that follows it.
  absl::StatusOr<Value> Invite() {
    return communicators_ != nullptr ? communicators_->Invite() : Value::List({});
  }
  absl::Status Introduce(const internal::Introduce& introduction);

  uint32_t deployment() const { return install_.deployment(); }
  // Those that Runnable reads.
  std::span<const int> sockets() const { return endpoints_.sockets; }

  // Fails if the ranks of the two could wait for each other on this actor.
  absl::Status CheckCanShareActor(const Program& other) const;

  // Whether Advance would get anywhere.
  bool Runnable() const { return HasWork(ExecutionOrder::Yield::kToOlderWork); }

  // Whether it may become runnable with no ring, because a GPU has got further.
  virtual bool AwaitsGpu() const = 0;

  // Does some work, and then gives other graphs their turn.
  virtual void Advance() = 0;

 protected:
  Program(internal::Install install, WorkerContext& context)
      : install_(std::move(install)), context_(context) {}

  // It is called once the channels are open.
  virtual absl::Status Build() = 0;
  virtual bool HasWork(ExecutionOrder::Yield yield) const = 0;

  // For Build. `index` is a position in the plan.
  absl::StatusOr<Task> CreateTask(int index) const;
  // Calls `place` with the position in the plan and the value of each, and keeps none.
  absl::Status LoadConstants(absl::FunctionRef<absl::Status(int, const Value&)> place);
  // Whether the task takes its constants on the GPU.
  bool RunsOnGpu(const v1::PlannedTask& task) const;
  // A constant as a task takes it.
  absl::StatusOr<Value> PlacedConstant(const Value& loaded, bool on_gpu) const;

  TaskSite SiteOf(int32_t task) const {
    return {install_.tasks().at(task).name(), install_.actor(), context_.node};
  }
  // What an abort makes tasks return would reach the client before the reason for the abort.
  bool CanSend(ChannelWriter& writer) const {
    return writer.Writable() && (communicators_ == nullptr || !communicators_->aborted());
  }
  // Requires CanSend. If there is no memory for the value, the failure of `task` is sent.
  void Send(ChannelWriter& writer, Value&& value, const Value& ticket, int32_t task) const {
    const absl::Status sent = WriteWithTicket(writer, std::move(value), ticket);
    if (!sent.ok()) [[unlikely]] {
      SendFailure(writer, sent, ticket, task);
    }
  }

  // Whether the execution has been cancelled, or has passed its deadline.
  bool IsOverdue(uint64_t execution) const {
    const std::optional<int64_t> deadline =
        endpoints_.recorder->shared_counters().DeadlineOf(execution);
    return deadline && *deadline <= ReadClock();
  }
  // Makes the execution overdue if the actor has given up on calls that it had to follow.
  void SkipIfCallsAreMissing(uint64_t execution, const Precedents& precedents) const;
  // The error for a task that is skipped on that account.
  Value OverdueError(uint64_t execution, int32_t task) const;

  // Takes the precedents that concern this actor out of a ticket, and leaves those for later
  // actors.
  void TakePrecedents(Ticket& ticket, Precedents& mine) const;

  // NOLINTBEGIN(misc-non-private-member-variables-in-classes)
  internal::Install install_;
  WorkerContext& context_;
  // Each is null unless the actor has one.
  GpuBackend* gpu_ = nullptr;
  std::unique_ptr<Communicators> communicators_;
  Endpoints endpoints_;
  std::unique_ptr<ProgramCounters> counters_;
  ExecutionOrder::Progress progress_;
  // NOLINTEND(misc-non-private-member-variables-in-classes)

 private:
  void SendFailure(ChannelWriter& writer, const absl::Status& cause, const Value& ticket,
                   int32_t task) const;

  std::set<int> packed_constants_;
};

}  // namespace daglane::worker
