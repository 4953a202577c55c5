// `daglane run` and `daglane exec`.
#include <deque>
#include <filesystem>
#include <iostream>

#include "client/graph_handle.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/error_value.h"
#include "scheduler/format/plan_format.h"
#include "tools/cli/commands.h"
#include "tools/cli/input_source.h"
#include "tools/cli/reporter.h"

namespace daglane::cli {
namespace {

// Keeps as many executions in flight as the graph allows, and reports them in order.
class Pipeline {
 public:
  Pipeline(const Flags& flags, client::Feeder& feeder)
      : deadline_seconds_(flags.deadline_seconds),
        feeder_(feeder),
        reporter_(flags, feeder.signature()) {}

  absl::Status Run(InputSource& source) {
    const absl::Status fed = Feed(source);
    // What was started before a bad line is still reported.
    RETURN_IF_ERROR(ReportUntil(0));
    return fed.ok() ? reporter_.Summary() : fed;
  }

 private:
  absl::Status Feed(InputSource& source) {
    while (true) {
      // Whoever writes the next line may be waiting to read the last result.
      RETURN_IF_ERROR(ReportUntil(source.MayBlock() ? 0 : feeder_.signature().max_inflight - 1));
      ASSIGN_OR_RETURN(std::optional<std::vector<Value>> inputs, source.Next(feeder_.signature()));
      if (!inputs) return absl::OkStatus();
      RETURN_IF_ERROR(ToStatus(Submit(*inputs, DeadlineIn(deadline_seconds_))));
    }
  }

  Value Submit(std::span<Value> inputs, Deadline expiry) {
    if (feeder_.signature().streams) {
      Value refusal = streams_.emplace_back(feeder_.shared_from_this(), inputs, expiry).refusal();
      if (IsError(refusal)) streams_.pop_back();
      return refusal;
    }
    client::ExecutionRef execution;
    Value refusal = feeder_.Submit(inputs, kNever, execution, {expiry});
    if (execution) inflight_.push_back(std::move(execution));
    return refusal;
  }

  absl::Status ReportUntil(size_t remaining) {
    for (; streams_.size() > remaining; streams_.pop_front())
      RETURN_IF_ERROR(reporter_.Report(streams_.front()));
    while (inflight_.size() > remaining) {
      const client::ExecutionRef execution = std::move(inflight_.front());
      inflight_.pop_front();
      // Output is buffered only for as long as there is more to add at once.
      if (!execution->Wait(client::kAllOutputs, Clock::now() + std::chrono::milliseconds(1)))
        std::cout.flush();
      RETURN_IF_ERROR(reporter_.Report(*execution));
    }
    if (remaining == 0) std::cout.flush();
    return std::cout ? absl::OkStatus() : absl::InternalError("cannot write to standard output.");
  }

  std::optional<double> deadline_seconds_;
  client::Feeder& feeder_;
  Reporter reporter_;
  // A graph uses one of these two.
  std::deque<client::ExecutionRef> inflight_;
  std::deque<client::RequestStream> streams_;
};

absl::StatusOr<InputSource> Prepare(const Flags& flags) {
  std::error_code error;
  if (!flags.output_dir.empty()) std::filesystem::create_directories(flags.output_dir, error);
  if (error)
    return BadArgument("cannot make the folder ", Quote(flags.output_dir), ": ", error.message(),
                       ".");
  return InputSource::Open(flags);
}

absl::Status Execute(const Flags& flags, const client::GraphHandle& graph, InputSource& inputs) {
  std::unique_ptr<client::Tracer> tracer;
  if (!flags.trace_file.empty()) {
    ASSIGN_OR_RETURN(tracer, graph.Trace(flags.trace_file));
  }
  absl::Status status = Pipeline(flags, graph.feeder()).Run(inputs);
  if (tracer != nullptr) status.Update(FinishTrace(*tracer));
  return status;
}

}  // namespace

absl::Status Run(const Flags& flags) {
  ASSIGN_OR_RETURN(const client::GraphSource source, client::GraphSource::Load(flags.target));
  ASSIGN_OR_RETURN(InputSource inputs, Prepare(flags));
  ASSIGN_OR_RETURN(std::shared_ptr<client::Session> session,
                   client::Session::Open(flags.address, flags.credentials));
  ASSIGN_OR_RETURN(const auto graph, client::GraphHandle::Compile(std::move(session), source,
                                                                  /*publish=*/std::nullopt));
  std::cerr << scheduler::FormatWarnings(graph->plan());
  return Execute(flags, *graph, inputs);
}

absl::Status Exec(const Flags& flags) {
  ASSIGN_OR_RETURN(InputSource inputs, Prepare(flags));
  ASSIGN_OR_RETURN(std::shared_ptr<client::Session> session,
                   client::Session::Open(flags.address, flags.credentials));
  ASSIGN_OR_RETURN(const auto graph, client::GraphHandle::Find(std::move(session), flags.target));
  return Execute(flags, *graph, inputs);
}

}  // namespace daglane::cli
