// An actor's part of a serving graph.
//
// It keeps a frame for each execution in flight, and takes every value off its channel as it comes.
// An execution joins a task's queue once it has that task's arguments, and the actor's call before
// it has run. Batching, `latest`, concurrency and the orders are then rules for choosing from the
// queues. See scheduler/verify/deadlock.h for why nothing waits for ever.
//
// It also runs a plain graph in which a method has settings that the compiler could not see. Values
// have no envelopes there, but every queue and channel keeps its order, so they can be counted.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "transport/envelope.h"
#include "worker/program/job.h"
#include "worker/program/program.h"
#include "worker/program/routing_thread.h"

namespace daglane::worker {

class DataflowProgram final : public Program {
 public:
  // Whether the graph or the actor needs one.
  static bool IsNeededFor(const internal::Install& install, WorkerContext& context);

  DataflowProgram(internal::Install install, WorkerContext& context)
      : Program(std::move(install), context) {}

  bool AwaitsGpu() const override;

  // Moves values on as far as they can go, and calls at most one method.
  void Advance() override;

 private:
  // What a request keeps on this actor from one step to the next.
  struct OpenRequest : Request {
    using Request::Request;

    // By register: the values that were made once, for all steps.
    absl::flat_hash_map<uint32_t, Value> kept;
  };

  struct Inlet;

  struct Frame {
    bool is_live = false;
    Envelope envelope;
    std::shared_ptr<OpenRequest> request;
    // What its methods must wait for, and the rest of its ticket, which goes on with its results.
    bool has_ticket = false;
    Precedents precedents;
    std::string ticket_to_forward;
    // By register: the value, and how many arguments have yet to take it.
    std::vector<Value> values;
    std::vector<uint32_t> uses_left;
    // By stage: how many arguments and earlier calls it lacks.
    std::vector<uint32_t> missing;
    // By stage that merges replicas' results: the inlet whose value it has yet to get, or null.
    absl::InlinedVector<const Inlet*, 1> awaited;
    // Its receives, tasks and sends that have not been done.
    size_t work_left = 0;
  };

  // An execution in a task's queue.
  struct Entry {
    enum class State : uint8_t { kWaiting, kRunning, kDone };

    Frame* frame;
    State state = State::kWaiting;
    // When its batch stops waiting for more.
    Deadline due;
    // Once it is done.
    absl::InlinedVector<Value, 2> results;
  };

  // A task, with its queue.
  struct Stage {
    // The last three are described in scheduler/passes/plan_serving.cc.
    enum class Kind : uint8_t { kOp, kMethod, kReady, kChoose, kRank };

    std::shared_ptr<Task> task;
    int32_t planned_task = 0;
    Kind kind{};
    // In a graph with a generator, it runs only in a request's first step.
    bool runs_once = false;
    // The JobRunner runs it.
    bool is_concurrent = false;
    // Registers.
    std::vector<uint32_t> args;
    std::vector<uint32_t> results;
    // The stage of the actor's next call, which waits for this one.
    std::optional<uint32_t> next_call;
    std::deque<Entry> queue;
    // In a plain graph, each execution inherits these from the one before.
    Precedents precedents;
  };

  // What is done with one value in each execution.
  struct Register {
    std::optional<Value> constant;
    // The stages that take it, once for each argument.
    std::vector<uint32_t> takers;
    std::vector<uint32_t> outlets;
    // Its channel inside the process, if it has one, which puts tensors on the right device.
    ChannelWriter* own_writer = nullptr;
    ChannelReader* own_reader = nullptr;
    // It is made in a request's first step, and later steps take it too.
    bool is_kept = false;
  };

  struct Inlet {
    ChannelReader* reader;
    uint32_t reg;
    ChannelProbe probe;
    bool has_tensor_path = false;
    // The tensors of its next value are on their way.
    bool is_prefetching = false;
    // Its writer is in the middle of sending a batch.
    bool expects_more = false;
    uint64_t num_received = 0;
    // A value that must wait for an earlier execution, which has its place or its turn.
    struct Held {
      Envelope envelope;
      Value ticket;
      Value value;
    };
    std::optional<Held> held;
    // Set if its writer is a replica. Then `merge` is its position in a frame's `awaited`.
    std::optional<Replica> writer;
    size_t merge = 0;
    // Once that replica has died, the error that stands for its values.
    Value loss;
  };

  struct Outlet {
    ChannelWriter* writer;
    int32_t planned_task;
    ChannelProbe probe;
    // A slot is free only once the reader's GPU has finished with it.
    bool awaits_gpu = false;
    std::deque<std::pair<Frame*, Value>> queue;
    // Set if its reader is a replica, and whether that has died.
    std::optional<Replica> reader;
    bool is_lost = false;
  };

  class Builder;

  absl::Status Build() override;
  bool HasWork(ExecutionOrder::Yield yield) const override;

  // In dataflow_routing.cc. None of these runs the actor's code, so the RoutingThread may call
  // them.

  // Receives, passes on what is done, and sends.
  void Route();
  bool CanReceive(const Inlet& inlet) const;
  void Receive(Inlet& inlet);
  Inlet::Held Read(Inlet& inlet) const;
  size_t PlaceOf(uint64_t execution) const { return execution & (frames_.size() - 1); }
  // Whether no other execution has that one's place.
  bool HasPlaceFor(const Envelope& envelope) const {
    const Frame& frame = frames_[PlaceOf(envelope.execution)];
    return !frame.is_live || frame.envelope.execution == envelope.execution;
  }
  // Whether an inlet's value for that execution need wait for no other.
  bool IsNext(const Inlet& inlet, const Envelope& envelope) const;
  // The oldest frame that can take a value from an inlet whose writer is a replica, or null.
  Frame* NextFrameOf(const Inlet& inlet) const;
  void Accept(Inlet& inlet, Frame& frame, Value value);
  void LoseReplica(Replica replica, const Value& error);
  void BeginFrame(Frame& frame, const Envelope& envelope);
  void TakeTicket(Frame& frame, std::string_view bytes) const;
  void SetValue(Frame& frame, uint32_t reg, Value value);
  void Supply(Frame& frame, uint32_t stage);
  void Enqueue(Frame& frame, Stage& stage);
  // The error or skip that stands for a task's results if it is not to run, or else null.
  Value Preempt(const Stage& stage, const Frame& frame);
  // Makes that every result of the entry.
  void Resolve(Stage& stage, Entry& entry, const Value& outcome);
  void SkipSuperseded(Stage& stage);
  // Fills `args_`, and drops the values that no other task needs.
  void TakeArguments(const Stage& stage, Frame& frame);
  // Passes on the results of the entries that are done and whose turn has come.
  void PassOnResults(Stage& stage);
  void PassOnAllResults();
  // Whether it ends a request of which an earlier step has yet to leave this actor.
  bool IsEarlyRelease(const Frame& frame) const;
  void Flush(Outlet& outlet);
  void FinishWork(Frame& frame);

  // In dataflow_program.cc.

  // The first execution that may start in that stage, if it and its batch can start now.
  const Entry* NextToStart(const Stage& stage, ExecutionOrder::Yield yield) const;
  // Of the ops and `ready` tasks, or else of the others, the stage with the oldest such execution.
  Stage* OldestToStart(bool is_quick);
  bool MayStart(const Stage& stage, const Frame& frame, ExecutionOrder::Yield yield) const;
  // How many executions one call takes, at most.
  static size_t BatchSizeOf(const Stage& stage, const Entry& first);
  // Marks the next executions as running, and lists them in `started_`.
  void TakeBatch(Stage& stage);
  void Start(Stage& stage);
  void FillJob(Stage& stage, Job& job);
  void RunHere(Stage& stage);
  void TakeResults(Stage& stage, std::span<Frame* const> frames, Job& job);

  std::vector<Inlet> inlets_;
  std::vector<Outlet> outlets_;
  std::vector<Stage> stages_;
  std::vector<Register> registers_;
  // By place.
  std::vector<Frame> frames_;
  // What each frame starts as.
  Frame blank_;
  // Oldest first.
  std::deque<Frame*> live_;
  absl::flat_hash_map<uint64_t, std::shared_ptr<OpenRequest>> requests_;
  // Those that have ended, until the actor's own thread releases them.
  std::vector<std::shared_ptr<OpenRequest>> ended_;
  // Where values have no envelopes, the id of the first execution's request.
  const uint64_t first_request_ = Request().id;

  // An execution may overtake another.
  bool is_unordered_ = false;
  // An execution's methods start only once every earlier execution has left the actor.
  bool takes_one_execution_ = false;
  // A stage has something to pass on.
  bool has_results_ = false;
  // A release has had to wait, and so must be looked at again when a frame finishes.
  bool holds_release_ = false;
  // The start signal on which the ranks join has come.
  bool must_join_ = false;
  // Rank 0 has picked a batch that it has yet to run.
  bool has_chosen_ = false;
  // The stage for which this rank has told its group that it has arrived.
  mutable const Stage* arriving_ = nullptr;

  // These are reused, so that a call allocates little.
  std::vector<Value> args_;
  std::vector<Frame*> started_;
  Job job_;

  // Null unless skips must pass this actor while one of its methods runs.
  std::unique_ptr<RoutingThread> routing_thread_;
  // Jobs that outlive the program find this expired.
  const std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace daglane::worker
