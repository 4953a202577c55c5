#include "daemon/node/counter_reader.h"

#include <bit>

#include "core/base/limits.h"
#include "core/base/status.h"

namespace daglane::daemon {
namespace {

double Seconds(int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e9; }

v1::Histogram ToHistogram(const Durations& durations) {
  v1::Histogram histogram;
  histogram.set_total_seconds(Seconds(durations.total.get()));
  for (size_t index = 0; index < Durations::kBuckets; ++index) {
    const uint64_t count = durations.counts[index].get();
    if (count == 0) continue;
    v1::Histogram::Bucket& bucket = *histogram.add_buckets();
    bucket.set_seconds(Seconds(static_cast<int64_t>(Durations::EndOf(index))));
    bucket.set_count(count);
  }
  return histogram;
}

}  // namespace

absl::StatusOr<CounterReader> CounterReader::Create(const internal::NodePlan& node_plan,
                                                    const Account& account, WiredPart& wired) {
  CounterReader counter_reader(node_plan.deployment(), account);
  std::vector<WiredPart::Process*> users;
  auto add = [&](WiredPart::Process& process, int actor, std::optional<size_t> member) {
    users.push_back(&process);
    if (node_plan.options().counters()) counter_reader.AddProcess(actor, member, process.wiring);
  };
  if (node_plan.has_feeder()) add(wired.feeder, kClient, std::nullopt);
  for (int i = 0; i < node_plan.members_size(); ++i) {
    const internal::Install& install = node_plan.members(i).install();
    if (!install.program().steps().empty()) {
      add(wired.members[i], node_plan.members(i).actor(), i);
    } else if (!install.ranks().empty()) {
      users.push_back(&wired.members[i]);
    }
  }
  const SharedCounters::Size size{std::bit_ceil<uint32_t>(node_plan.options().max_inflight()),
                                  static_cast<uint32_t>(counter_reader.processes_.size()),
                                  counter_reader.num_channel_ends_};
  ASSIGN_OR_RETURN(counter_reader.shared_counters_, SharedCounters::Create(size));
  for (WiredPart::Process* user : users) {
    internal::Wiring::SharedCounters& place = *user->wiring.mutable_shared_counters();
    place.set_num_limits(size.num_limits);
    place.set_num_processes(size.num_processes);
    place.set_num_channel_ends(size.num_channel_ends);
    place.set_account(account.id);
    Descriptors& descriptors = user->descriptors;
    descriptors.fds.insert(descriptors.fds.end(),
                           {counter_reader.shared_counters_->fd(), account.budget->fd()});
    descriptors.keeper = std::make_shared<std::array<std::shared_ptr<const void>, 2>>(
        std::array<std::shared_ptr<const void>, 2>{descriptors.keeper,
                                                   counter_reader.shared_counters_});
  }
  return counter_reader;
}

void CounterReader::AddProcess(int actor, std::optional<size_t> member, internal::Wiring& wiring) {
  wiring.mutable_shared_counters()->set_process_counters(processes_.size());
  wiring.mutable_shared_counters()->set_first_channel_end(num_channel_ends_);
  Process& process = processes_.emplace_back(Process{actor, member, num_channel_ends_});
  for (const internal::Wiring::Endpoint& end : wiring.endpoints()) {
    if (end.transport() != v1::TRANSPORT_INTRA_PROCESS)
      process.ends.emplace_back(end.channel(), !end.has_reader());
  }
  num_channel_ends_ += (process.ends.size() + SharedCounters::kChannelEndStride - 1) /
                       SharedCounters::kChannelEndStride * SharedCounters::kChannelEndStride;
}

void CounterReader::SetDeadline(const internal::Limit& limit) const {
  shared_counters_->SetDeadline(limit.execution(),
                                limit.has_nanoseconds()
                                    ? ReadClock() + std::max<int64_t>(limit.nanoseconds(), 0)
                                    : SharedCounters::kCancelled);
}

internal::Observation CounterReader::Observe(const internal::Observe& order,
                                             std::span<const WorkerPtr> workers) {
  internal::Observation observation;
  observation.set_serial(order.serial());
  observation.set_clock(ReadClock());
  if (order.tracing() == internal::Observe::TRACING_ON) {
    observation.set_obstacle(StartTracing().message());
  } else if (order.tracing() == internal::Observe::TRACING_OFF) {
    shared_counters_->TraceUntil(traced_until_ = 0);
  }
  for (size_t index = 0; index < processes_.size(); ++index) {
    *observation.add_readings() = Read(index, workers);
    if (order.tracing() != internal::Observe::TRACING_AS_IT_IS)
      TakeEvents(index, *observation.mutable_trace());
  }
  return observation;
}

internal::Reading CounterReader::Read(size_t index, std::span<const WorkerPtr> workers) const {
  const Process& process = processes_[index];
  const ProcessCounters& process_counters = shared_counters_->processes()[index];
  internal::Reading reading;
  reading.set_actor(process.actor);
  reading.set_finished(process_counters.finished.get());
  reading.set_submitted(process_counters.submitted.get());
  reading.set_failed_outputs(process_counters.failed_outputs.get());
  reading.set_batches(process_counters.batches.get());
  reading.set_batched(process_counters.batched.get());
  reading.set_skipped(process_counters.skipped.get());
  reading.set_open_requests(process_counters.open_requests.get());
  reading.set_busy_seconds(Seconds(process_counters.busy.get()));
  *reading.mutable_times() = ToHistogram(process_counters.times);
  if (process.member) ReadActivity(process_counters, *workers[*process.member], reading);
  for (uint32_t position = process.first_channel_end;
       const auto& [channel, writes] : process.ends) {
    const ChannelCounters& counted = shared_counters_->channel_ends()[position++];
    internal::Reading::ChannelCounters& channel_counters = *reading.add_channel_ends();
    channel_counters.set_channel(channel);
    channel_counters.set_writes(writes);
    channel_counters.set_values(counted.values.get());
    channel_counters.set_bytes(counted.bytes.get());
  }
  return reading;
}

void CounterReader::ReadActivity(const ProcessCounters& process_counters,
                                 const WorkerProcess& worker, internal::Reading& reading) const {
  using Stats = v1::ActorStats;
  const worker::Activity activity = worker.status().activity;
  const Position waiting = process_counters.waiting.get();
  const bool is_busy = activity.deployment != 0 || activity.task == worker::Activity::kCall;
  const int64_t since = is_busy ? worker.status().since.load() : process_counters.since.get();
  reading.set_seconds(Seconds(std::max<int64_t>(ReadTick() - since, 0)));
  if (activity.deployment == deployment_) {
    reading.set_activity(Stats::ACTIVITY_RUNNING);
    reading.set_subject(activity.task);
    reading.set_busy_seconds(reading.busy_seconds() + reading.seconds());
  } else if (is_busy) {
    reading.set_activity(Stats::ACTIVITY_ELSEWHERE);
    reading.set_subject(activity.deployment != 0 ? 1 : 0);
    if (activity.deployment == 0) reading.set_method(ToUtf8(worker.status().method.Get()));
  } else {
    reading.set_activity(waiting.kind == Position::Kind::kRun    ? Stats::ACTIVITY_MEETING
                         : waiting.kind == Position::Kind::kSend ? Stats::ACTIVITY_SENDING
                                                                 : Stats::ACTIVITY_RECEIVING);
    reading.set_subject(waiting.subject);
  }
  reading.set_waiting(ToUtf8(worker.status().waiting.Get()));
  if (reading.seconds() > 0 && worker.IsStopped()) reading.set_activity(Stats::ACTIVITY_STOPPED);
}

absl::Status CounterReader::StartTracing() {
  if (!has_rings_ && shared_counters_->ring_bytes() != 0) {
    RETURN_IF_ERROR(account_.Charge(shared_counters_->ring_bytes()));
    if (absl::Status reserved = shared_counters_->ReserveRings(); !reserved.ok()) {
      account_.Refund(shared_counters_->ring_bytes());
      return reserved;
    }
    has_rings_ = true;
  }
  // Events that are still in the buffers are from an earlier tracer, so they are dropped.
  for (size_t index = 0; ReadTick() >= traced_until_ && index < processes_.size(); ++index) {
    ProcessCounters& process_counters = shared_counters_->processes()[index];
    process_counters.taken.set(process_counters.recorded.get());
    processes_[index].dropped = process_counters.dropped.get();
  }
  traced_until_ = ReadTick() + std::chrono::nanoseconds(kTraceLease).count();
  shared_counters_->TraceUntil(traced_until_);
  return absl::OkStatus();
}

void CounterReader::TakeEvents(size_t index, v1::TraceResponse& trace) {
  ProcessCounters& process_counters = shared_counters_->processes()[index];
  Process& process = processes_[index];
  const uint64_t first = process_counters.taken.get();
  const uint64_t count =
      std::min<uint64_t>(process_counters.recorded.get() - first, SharedCounters::kRingEvents);
  for (uint64_t number = first; number < first + count; ++number) {
    const Event& event = shared_counters_->event(index, number);
    v1::TraceEvent& out = *trace.add_events();
    out.set_actor(process.actor);
    out.set_kind(static_cast<v1::TraceEvent::Kind>(event.position.kind));
    out.set_subject(event.position.subject);
    out.set_execution(event.execution);
    out.set_start(event.start);
    out.set_end(event.end);
  }
  process_counters.taken.set(first + count);
  const uint64_t dropped = process_counters.dropped.get();
  trace.set_dropped(trace.dropped() + dropped - std::exchange(process.dropped, dropped));
}

}  // namespace daglane::daemon
