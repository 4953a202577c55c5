// Turns the steps of a plan into a DataflowProgram's stages. Of their order, only that of the calls
// matters.
#include "core/base/status.h"
#include "core/base/text.h"
#include "worker/program/dataflow_program.h"

namespace daglane::worker {

class DataflowProgram::Builder {
 public:
  explicit Builder(DataflowProgram& program) : program_(program), install_(program.install_) {
    for (const internal::Wiring::Endpoint& endpoint : install_.wiring().endpoints())
      transports_[endpoint.channel()] = endpoint.transport();
  }

  absl::Status Build() {
    if (!install_.is_serving() && !install_.ranks().empty()) {
      return BadGraph("actors", Quote(install_.actor()),
                      " has a group or an NCCL edge, and a class that batches or is concurrent. "
                      "Repeat the class's settings in the graph, so that the compiler sees them.");
    }
    for (const v1::Step& step : install_.program().steps()) {
      if (step.has_receive()) {
        AddReceive(step.receive());
      } else if (step.has_send()) {
        AddSend(step.send());
      } else {
        for (int i = 0; i <= step.num_fused(); ++i) RETURN_IF_ERROR(AddStage(step.run() + i));
      }
    }
    RETURN_IF_ERROR(program_.LoadConstants(
        [this](int value, const Value& loaded) { return PlaceConstant(value, loaded); }));
    MakeFrames();
    return ChooseRules();
  }

 private:
  uint32_t RegisterOf(int value) {
    const auto [found, is_new] = registers_.emplace(value, registers_.size());
    if (is_new) program_.registers_.emplace_back();
    return found->second;
  }

  bool IsMadeOnce(int value) const {
    const auto found = install_.values().find(value);
    return found != install_.values().end() && found->second.once();
  }

  std::optional<Replica> ReplicaAt(int channel) const {
    const auto found = install_.channel_replicas().find(channel);
    if (found == install_.channel_replicas().end()) return std::nullopt;
    return Replica::From(found->second);
  }

  void AddReceive(int channel) {
    ChannelReader* reader = program_.endpoints_.readers.at(channel).get();
    const uint32_t reg = RegisterOf(install_.channel_values().at(channel));
    if (program_.endpoints_.writers.contains(channel)) {
      program_.registers_[reg].own_reader = reader;
      return;
    }
    program_.inlets_.push_back({reader, reg,
                                program_.endpoints_.ProbeOf(channel, Position::Kind::kReceive),
                                HasTensorPath(transports_.at(channel))});
    program_.inlets_.back().writer = ReplicaAt(channel);
  }

  void AddSend(int channel) {
    ChannelWriter* writer = program_.endpoints_.writers.at(channel).get();
    const int value = install_.channel_values().at(channel);
    Register& reg = program_.registers_[RegisterOf(value)];
    if (program_.endpoints_.readers.contains(channel)) {
      reg.own_writer = writer;
      return;
    }
    reg.outlets.push_back(static_cast<uint32_t>(program_.outlets_.size()));
    program_.outlets_.push_back({writer, makers_.at(value),
                                 program_.endpoints_.ProbeOf(channel, Position::Kind::kSend),
                                 transports_.at(channel) == v1::TRANSPORT_CUDA_IPC});
    program_.outlets_.back().reader = ReplicaAt(channel);
  }

  static Stage::Kind KindOf(const v1::PlannedTask& planned) {
    if (planned.has_meeting()) return Stage::Kind::kRank;
    if (planned.has_method()) return Stage::Kind::kMethod;
    if (planned.op() == "ready") return Stage::Kind::kReady;
    return planned.op() == "choose" ? Stage::Kind::kChoose : Stage::Kind::kOp;
  }

  absl::Status AddStage(int index) {
    const v1::PlannedTask& planned = install_.tasks().at(index);
    ASSIGN_OR_RETURN(Task task, program_.CreateTask(index));
    const auto position = static_cast<uint32_t>(program_.stages_.size());
    Stage stage{.task = std::make_shared<Task>(std::move(task)),
                .planned_task = index,
                .kind = KindOf(planned),
                .runs_once = IsMadeOnce(planned.results(0))};
    stage.is_concurrent =
        planned.has_method() && program_.context_.RunsConcurrently(stage.task->is_async());
    if (install_.needs_planned_latest() && stage.task->settings().latest() && !planned.latest()) {
      return BadGraph(ItemPath("tasks", install_.values().at(planned.results(0)).source()),
                      Quote(planned.name()),
                      " has a method that is declared `latest`. In a graph that is published or "
                      "streams, the task must say 'latest: true' too.");
    }
    if (stage.kind == Stage::Kind::kRank &&
        (stage.task->settings().batch() != planned.batch() ||
         stage.task->settings().latest() != planned.latest() || stage.is_concurrent)) {
      return BadGraph(ItemPath("tasks", install_.values().at(planned.results(0)).source()),
                      Quote(planned.name()),
                      " is a rank, so its actor cannot be concurrent, and "
                      "the task must repeat any settings of its method.");
    }
    uint32_t& missing = program_.blank_.missing.emplace_back();
    for (const int arg : planned.args()) {
      const bool is_constant = install_.constants().contains(arg);
      // The copy of a constant that built-in ops use on the GPU goes by its complement.
      stage.args.push_back(RegisterOf(is_constant && program_.RunsOnGpu(planned) ? ~arg : arg));
      if (is_constant) continue;
      Register& reg = program_.registers_[stage.args.back()];
      reg.takers.push_back(position);
      reg.is_kept |= IsMadeOnce(arg) && !stage.runs_once && !planned.generator();
      ++missing;
    }
    for (const int result : planned.results()) {
      stage.results.push_back(RegisterOf(result));
      makers_[result] = index;
    }
    if (planned.has_method() || stage.kind == Stage::Kind::kReady) {
      if (last_call_) {
        program_.stages_[*last_call_].next_call = position;
        ++missing;
      }
      last_call_ = position;
    }
    program_.stages_.push_back(std::move(stage));
    return absl::OkStatus();
  }

  absl::Status PlaceConstant(int value, const Value& loaded) {
    for (const int key : {value, ~value}) {
      const auto found = registers_.find(key);
      if (found == registers_.end()) continue;
      ASSIGN_OR_RETURN(program_.registers_[found->second].constant,
                       program_.PlacedConstant(loaded, /*on_gpu=*/key == ~value));
    }
    return absl::OkStatus();
  }

  void MakeFrames() {
    Frame& blank = program_.blank_;
    blank.values.resize(registers_.size());
    for (const Register& reg : program_.registers_)
      blank.uses_left.push_back(static_cast<uint32_t>(reg.takers.size()));
    // A replica's result has one taker here, which merges it with the other replicas'.
    absl::flat_hash_map<uint32_t, size_t> merges;
    for (Inlet& inlet : program_.inlets_) {
      if (inlet.writer)
        inlet.merge = merges.emplace(program_.registers_[inlet.reg].takers.at(0), merges.size())
                          .first->second;
    }
    blank.awaited.resize(merges.size());
    blank.work_left = program_.inlets_.size() + program_.stages_.size() + program_.outlets_.size();
    program_.frames_.resize(install_.wiring().shared_counters().num_limits(), blank);
  }

  absl::Status ChooseRules() {
    const bool is_concurrent = std::ranges::any_of(program_.stages_, &Stage::is_concurrent);
    auto has_settings = [](const Stage& stage) {
      return stage.task->settings().batch() != 0 || stage.task->settings().latest();
    };
    program_.is_unordered_ = install_.order() == v1::GraphOptions::ORDER_NONE;
    program_.takes_one_execution_ = !program_.is_unordered_ && !is_concurrent &&
                                    std::ranges::none_of(program_.stages_, has_settings);
    program_.counters_->Stop(program_.inlets_[0].probe.position);
    // A second thread that used the GPU could spoil the capture of a CUDA graph in a method.
    if (program_.is_unordered_ && install_.has_skips() && !is_concurrent &&
        program_.gpu_ == nullptr && last_call_) {
      ASSIGN_OR_RETURN(program_.routing_thread_,
                       RoutingThread::Start(program_.context_.waiter,
                                            [&program = program_] { program.Route(); }));
    } else if (!is_concurrent) {
      LendFromOutlets();
    }
    return absl::OkStatus();
  }

  // A channel lends only to a method that runs on the thread that writes it, for one execution.
  void LendFromOutlets() const {
    for (const Stage& stage : program_.stages_) {
      for (size_t result = 0; result < stage.results.size(); ++result) {
        const Register& reg = program_.registers_[stage.results[result]];
        for (size_t use = 0; use < reg.takers.size() + reg.outlets.size(); ++use)
          stage.task->CountUse(result);
        if (stage.task->settings().batch() != 0) continue;
        for (const uint32_t outlet : reg.outlets)
          stage.task->LendFrom(result, program_.outlets_[outlet].writer);
      }
    }
  }

  DataflowProgram& program_;
  const internal::Install& install_;
  // By channel.
  absl::flat_hash_map<int, v1::Transport> transports_;
  // These are by value.
  absl::flat_hash_map<int, uint32_t> registers_;
  absl::flat_hash_map<int, int32_t> makers_;
  std::optional<uint32_t> last_call_;
};

absl::Status DataflowProgram::Build() { return Builder(*this).Build(); }

bool DataflowProgram::IsNeededFor(const internal::Install& install, WorkerContext& context) {
  return !install.program().steps().empty() &&
         (install.is_serving() || std::ranges::any_of(install.tasks(), [&](const auto& entry) {
            if (!entry.second.has_method()) return false;
            const MethodTraits traits = context.actor->TraitsOf(entry.second.method());
            return context.RunsConcurrently(traits.is_async) || traits.settings.batch() != 0 ||
                   traits.settings.latest();
          }));
}

}  // namespace daglane::worker
