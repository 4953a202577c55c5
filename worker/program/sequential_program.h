// An actor's part of one graph, as a cursor that stops where it would have to wait.
#pragma once

#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "core/value/object_pool.h"
#include "worker/ops/fused_elementwise.h"
#include "worker/program/program.h"
#include "worker/program/request.h"

namespace daglane::worker {

class SequentialProgram final : public Program {
 public:
  SequentialProgram(internal::Install install, WorkerContext& context)
      : Program(std::move(install), context) {}

  bool AwaitsGpu() const override { return cursor_ < steps_.size() && steps_[cursor_].awaits_gpu; }

  // Takes steps until it must wait, or until it finishes an execution.
  void Advance() override;

 private:
  // Values wait in registers between the steps that make and use them.
  struct Operand {
    uint32_t reg = 0;
    // Nothing later needs the value, so this step may take it and leave the register empty.
    bool last = false;
  };

  // Exactly one of the first three pointers is set. A partition is a step for each of its tasks,
  // with nothing between them.
  struct Step {
    ChannelReader* reader = nullptr;
    ChannelWriter* writer = nullptr;
    Task* task = nullptr;
    // It can do the work of this step and the next few.
    FusedElementwise* chain = nullptr;
    // The reader only asks for the value. A later step reads it.
    bool prefetch = false;
    bool awaits_gpu = false;
    // What a reader fills or a writer sends; for a task, the first of its consecutive results.
    Operand value;
    std::vector<Operand> args;
    uint32_t num_results = 0;
    // For a task, its position in the plan; for a writer, that of the task that made the value.
    int32_t planned_task = 0;
    ChannelProbe probe;
  };

  // What it is waiting for.
  enum class Wait : uint8_t {
    // The step at the cursor.
    kStep,
    // The precedents of its ticket.
    kTurn,
    // It has ranks but no step, and joins as soon as it is introduced. It then waits for ever.
    kIntroduction,
  };

  class Builder;

  absl::Status Build() override;

  Value Fetch(Operand operand) {
    return operand.last ? std::move(registers_[operand.reg]) : registers_[operand.reg];
  }
  bool HasWork(ExecutionOrder::Yield yield) const override {
    if (wait_ != Wait::kStep) [[unlikely]] {
      return wait_ == Wait::kTurn ? context_.execution_order.Allows(precedents_, yield)
                                  : communicators_->introduced() && !progress_.has_joined;
    }
    const Step& step = steps_[cursor_];
    if (step.reader != nullptr) return CanReceive(step);
    return step.writer != nullptr ? CanSend(*step.writer) : step.task->group()->AllArrived();
  }
  // The first start signal of a graph with communicators is not an execution's. It gives the ranks
  // their turn to join, since that waits for peers as any transfer does.
  void JoinInTurn();
  // Takes the ticket from a value that has one, and returns its number.
  uint64_t AcceptTicket(Value& value);
  // Says whether the precedents allow the next step, and notes if not.
  bool IsMyTurn();
  void ForgetTicket();
  // False if it must wait.
  bool Take(const Step& step);
  static bool CanReceive(const Step& step) {
    return step.prefetch ? step.reader->Prefetchable() : step.reader->Readable();
  }
  // For a task in a meeting: says that this rank has come, and whether all have.
  bool ArriveAtGroup(const Step& step);
  void Run(const Step& step);
  // Says whether it has run the chain that starts at the cursor.
  bool RunChain();
  // A result may view the actor's own memory, which its next call can change. That call may come
  // before the result is sent: while the program waits, or where the send is through a
  // communicator.
  void SettleResults() {
    if (!unsettled_.empty()) Settle(std::exchange(unsettled_, {}));
  }
  void Settle(std::span<Value> results) const;

  std::vector<Task> tasks_;
  std::deque<FusedElementwise> chains_;
  Reservation temporaries_;
  std::vector<Step> steps_;
  std::vector<Value> registers_;
  // The registers of results that nothing reads.
  std::vector<uint32_t> unread_;
  std::vector<Value> args_;
  // The latest task's results, of which those that have been sent are null.
  std::span<Value> unsettled_;
  size_t cursor_ = 0;
  int64_t execution_ = 0;
  Wait wait_ = Wait::kStep;
  Request request_;
  // Every value of an execution brings the same ticket, less what earlier actors have obeyed. These
  // are the first one's precedents for this actor, and its rest, which goes on with the results.
  bool has_ticket_ = false;
  Precedents precedents_;
  Value ticket_to_forward_;
};

}  // namespace daglane::worker
