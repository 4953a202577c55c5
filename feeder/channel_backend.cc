#include "feeder/channel_backend.h"

#include <algorithm>

#include "absl/log/check.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/error_value.h"
#include "core/value/ticketed_value.h"
#include "core/value/transport_hint_check.h"
#include "feeder/execution_counters.h"

namespace daglane::client {
namespace {

SubmissionOrder::Source::Options SourceOf(const v1::Plan& plan,
                                          const ChannelBackendOptions& options) {
  return {.route = SubmissionOrder::Route::kChannels,
          .deployment = options.deployment,
          .actors = options.actors,
          .order = plan.options().order(),
          .has_ranks = !plan.communicators().empty()};
}

class ChannelBackend final : public FeederBackend {
 public:
  ChannelBackend(const v1::Plan& plan, Endpoints endpoints, ChannelBackendOptions options)
      : options_(std::move(options)),
        source_(options_.order, SourceOf(plan, options_)),
        recorder_(std::move(endpoints.recorder)),
        counters_(*recorder_, plan.options().max_inflight(), plan.outputs_size()),
        inputs_(plan.inputs_size()),
        sockets_(std::move(endpoints.sockets)) {
    if (!SpansNodes(plan)) options_.relay = nullptr;
    absl::flat_hash_map<int, Input*> inputs;
    for (int i = 0; i < plan.inputs_size(); ++i) {
      const v1::PlannedValue& value = plan.values(plan.inputs(i));
      inputs_[i] = {.name = value.name(), .hint_check = TransportHintCheck(value.hint())};
      inputs[plan.inputs(i)] = &inputs_[i];
    }
    absl::flat_hash_map<int, int> output_channels;
    for (const v1::Step& step : plan.feeder().steps()) {
      if (step.has_receive()) {
        output_channels[plan.channels(step.receive()).value()] = step.receive();
        continue;
      }
      ChannelWriter* writer =
          writers_.emplace_back(std::move(endpoints.writers.at(step.send()))).get();
      const auto input = inputs.find(plan.channels(step.send()).value());
      if (input == inputs.end()) {
        starts_.push_back(writer);
      } else {
        input->second->outlets.push_back(
            {writer, endpoints.ProbeOf(step.send(), Position::Kind::kSend)});
      }
    }
    for (const int output : plan.outputs()) {
      const int channel = output_channels.at(output);
      readers_.push_back(std::move(endpoints.readers.at(channel)));
      probes_.push_back(endpoints.ProbeOf(channel, Position::Kind::kReceive));
    }
    if (plan.communicators().empty()) return;
    // The ranks join in a turn of their own.
    CHECK(CanSend());
    Start(source_.Join().ToValue());
  }

  Pace pace() const override { return Pace::kQuick; }
  std::span<const int> sockets() const override { return sockets_; }

  bool CanSend() override { return std::ranges::all_of(writers_, &ChannelWriter::Writable); }

  void Send(std::span<Value> values, Deadline deadline, const Ticket* given) override {
    const uint64_t execution = counters_.sent();
    const Value ticket =
        given == nullptr && source_.SubmitWithoutTicket() ? Value() : NextTicket(given);
    if (deadline != kNever) [[unlikely]] {
      Limit(execution,
            std::max<int64_t>(deadline.time_since_epoch().count(), SharedCounters::kCancelled + 1));
    }
    counters_.BeginSend();
    for (size_t i = 0; i < values.size(); ++i) {
      Input& input = inputs_[i];
      if (const absl::Status kept = input.hint_check.Check(values[i]); !kept.ok()) [[unlikely]] {
        values[i] = Failure(input, ErrorCode::kTaskFailed, kept);
      }
      for (const Outlet& outlet : input.outlets) {
        recorder_->Trace(outlet.probe.position, execution, [&] {
          outlet.probe.CountWrite(values[i]);
          const bool is_last = &outlet == &input.outlets.back();
          const absl::Status sent =
              is_last ? WriteWithTicket(*outlet.writer, std::move(values[i]), ticket)
                      : WriteWithTicket(*outlet.writer, Value(values[i]), ticket);
          if (!sent.ok()) [[unlikely]] {
            WriteError(*outlet.writer, Failure(input, ErrorCode::kCapacity, sent), ticket);
          }
          return true;
        });
      }
    }
    if (!starts_.empty()) Start(ticket);
    counters_.EndSend();
  }

  void Cancel(uint64_t execution) override { Limit(execution, SharedCounters::kCancelled); }

  Value Borrow(size_t input, DType dtype, Dims shape) override {
    const std::vector<Outlet>& outlets = inputs_[input].outlets;
    return BorrowOrAllocate(outlets.empty() ? nullptr : outlets.back().writer, dtype, shape);
  }

  bool Arrived(size_t output) const override { return readers_[output]->Readable(); }
  Value Take(size_t output) override {
    Value value;
    recorder_->Trace(probes_[output].position, counters_.taken(output), [&] {
      value = readers_[output]->Read();
      return true;
    });
    if (HasTicket(value)) [[unlikely]] {
      TakeTicket(value);
    }
    if (++outputs_taken_ == readers_.size()) {
      outputs_taken_ = 0;
      source_.NoteIdle(++rounds_taken_);
    }
    probes_[output].CountRead();
    counters_.Take(output, IsError(value));
    return value;
  }

  // Send never waits.
  void Interrupt() override {}

 private:
  struct Outlet {
    ChannelWriter* writer;
    ChannelProbe probe;
  };

  struct Input {
    std::string name;
    TransportHintCheck hint_check;
    // One for each node on which it is read.
    std::vector<Outlet> outlets;
  };

  void Limit(uint64_t execution, int64_t deadline) const {
    recorder_->shared_counters().SetDeadline(execution, deadline);
    if (options_.relay == nullptr) return;
    internal::Limit limit;
    limit.set_deployment(options_.deployment);
    limit.set_execution(execution);
    if (deadline != SharedCounters::kCancelled) limit.set_nanoseconds(deadline - ReadClock());
    options_.relay(limit);
  }

  // Null if the execution has no precedents, or there is no memory for its ticket.
  Value NextTicket(const Ticket* given) {
    Ticket ticket = source_.Submit().ticket;
    if (given != nullptr)
      std::ranges::copy(given->precedents, std::back_inserter(ticket.precedents));
    if (ticket.precedents.empty()) return {};
    Value encoded = CatchErrors([&] { return ticket.ToValue(); });
    return IsError(encoded) ? Value() : encoded;
  }

  void Start(const Value& ticket) {
    for (ChannelWriter* writer : starts_) {
      // If there is no memory for the ticket, a null alone is sent, which always fits. The actor
      // then runs this execution without waiting for other work. With no value at all, it would
      // wait for ever.
      if (!WriteWithTicket(*writer, {}, ticket).ok()) writer->Write({}).IgnoreError();
    }
  }

  static Value Failure(const Input& input, ErrorCode code, const absl::Status& cause) {
    return PackError(
        {code, absl::StrCat("the input ", Quote(input.name), " failed: ", cause.message())});
  }

  ChannelBackendOptions options_;
  SubmissionOrder::Source source_;
  std::unique_ptr<TraceRecorder> recorder_;
  ExecutionCounters counters_;
  std::vector<std::unique_ptr<ChannelWriter>> writers_;
  std::vector<Input> inputs_;
  std::vector<ChannelWriter*> starts_;
  std::vector<std::unique_ptr<ChannelReader>> readers_;
  std::vector<ChannelProbe> probes_;
  std::vector<int> sockets_;
  // The outputs that have been taken, in rounds of one execution's worth. The graph is idle when
  // there have been as many rounds as executions.
  uint64_t rounds_taken_ = 0;
  size_t outputs_taken_ = 0;
};

}  // namespace

absl::Status FeedThroughChannels(Signature signature, const v1::Plan& plan,
                                 const internal::Wiring& wiring, std::vector<UniqueFd> fds,
                                 ChannelBackendOptions options, std::shared_ptr<Feeder>& feeder) {
  ASSIGN_OR_RETURN(Endpoints endpoints, OpenEndpoints(wiring, std::move(fds)));
  std::shared_ptr<Doorbell> doorbell = endpoints.doorbells.at(0);
  auto backend = std::make_unique<ChannelBackend>(plan, std::move(endpoints), std::move(options));
  if (feeder != nullptr) return feeder->Resume(std::move(backend));
  ASSIGN_OR_RETURN(feeder,
                   Feeder::Create(std::move(signature), std::move(backend), std::move(doorbell)));
  return absl::OkStatus();
}

}  // namespace daglane::client
