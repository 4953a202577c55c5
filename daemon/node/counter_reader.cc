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

absl::StatusOr<Instruments> Instruments::Fit(const internal::Layout& layout, const Account& account,
                                             WiredPart& wired) {
  Instruments instruments(layout.graph(), account);
  std::vector<WiredPart::Process*> users;
  auto add = [&](WiredPart::Process& process, int actor, std::optional<size_t> member) {
    users.push_back(&process);
    if (layout.options().counters()) instruments.Enrol(actor, member, process.wiring);
  };
  if (layout.has_feeder()) add(wired.feeder, kClient, std::nullopt);
  for (int i = 0; i < layout.members_size(); ++i) {
    const internal::Install& install = layout.members(i).install();
    if (!install.program().steps().empty()) {
      add(wired.members[i], layout.members(i).actor(), i);
    } else if (!install.ranks().empty()) {
      users.push_back(&wired.members[i]);
    }
  }
  const Panel::Size size{std::bit_ceil<uint32_t>(layout.options().max_inflight()),
                         static_cast<uint32_t>(instruments.processes_.size()),
                         instruments.num_tallies_};
  ASSIGN_OR_RETURN(instruments.panel_, Panel::Create(size));
  for (WiredPart::Process* user : users) {
    internal::Wiring::Panel& place = *user->wiring.mutable_panel();
    place.set_num_limits(size.num_limits);
    place.set_num_meters(size.num_meters);
    place.set_num_tallies(size.num_tallies);
    place.set_account(account.id);
    Descriptors& descriptors = user->descriptors;
    descriptors.fds.insert(descriptors.fds.end(), {instruments.panel_->fd(), account.budget->fd()});
    descriptors.keeper = std::make_shared<std::array<std::shared_ptr<const void>, 2>>(
        std::array<std::shared_ptr<const void>, 2>{descriptors.keeper, instruments.panel_});
  }
  return instruments;
}

void Instruments::Enrol(int actor, std::optional<size_t> member, internal::Wiring& wiring) {
  wiring.mutable_panel()->set_meter(processes_.size());
  wiring.mutable_panel()->set_first_tally(num_tallies_);
  Process& process = processes_.emplace_back(Process{actor, member, num_tallies_});
  for (const internal::Wiring::Endpoint& end : wiring.endpoints()) {
    if (end.transport() != v1::TRANSPORT_INTRA_PROCESS)
      process.ends.emplace_back(end.channel(), !end.has_reader());
  }
  num_tallies_ +=
      (process.ends.size() + Panel::kTallyStride - 1) / Panel::kTallyStride * Panel::kTallyStride;
}

void Instruments::Impose(const internal::Limit& limit) const {
  panel_->SetDeadline(limit.execution(),
                      limit.has_nanoseconds()
                          ? ReadClock() + std::max<int64_t>(limit.nanoseconds(), 0)
                          : Panel::kCancelled);
}

internal::Observation Instruments::Observe(const internal::Observe& order,
                                           std::span<const WorkerPtr> workers) {
  internal::Observation observation;
  observation.set_serial(order.serial());
  observation.set_clock(ReadClock());
  if (order.tracing() == internal::Observe::TRACING_ON) {
    observation.set_obstacle(StartTracing().message());
  } else if (order.tracing() == internal::Observe::TRACING_OFF) {
    panel_->TraceUntil(traced_until_ = 0);
  }
  for (size_t index = 0; index < processes_.size(); ++index) {
    *observation.add_readings() = Read(index, workers);
    if (order.tracing() != internal::Observe::TRACING_AS_IT_IS)
      TakeEvents(index, *observation.mutable_trace());
  }
  return observation;
}

internal::Reading Instruments::Read(size_t index, std::span<const WorkerPtr> workers) const {
  const Process& process = processes_[index];
  const Meter& meter = panel_->meters()[index];
  internal::Reading reading;
  reading.set_actor(process.actor);
  reading.set_finished(meter.finished.get());
  reading.set_submitted(meter.submitted.get());
  reading.set_failed_outputs(meter.failed_outputs.get());
  reading.set_busy_seconds(Seconds(meter.busy.get()));
  *reading.mutable_times() = ToHistogram(meter.times);
  if (process.member) ReadActivity(meter, *workers[*process.member], reading);
  for (uint32_t position = process.first_tally; const auto& [channel, writes] : process.ends) {
    const Tally& counted = panel_->tallies()[position++];
    internal::Reading::Tally& tally = *reading.add_tallies();
    tally.set_channel(channel);
    tally.set_writes(writes);
    tally.set_values(counted.values.get());
    tally.set_bytes(counted.bytes.get());
  }
  return reading;
}

void Instruments::ReadActivity(const Meter& meter, const WorkerProcess& worker,
                               internal::Reading& reading) const {
  using Stats = v1::ActorStats;
  const worker::Activity activity = worker.status().activity;
  const Position waiting = meter.waiting.get();
  const bool is_busy = activity.graph != 0 || activity.task == worker::Activity::kCall;
  const int64_t since = is_busy ? worker.status().since.load() : meter.since.get();
  reading.set_seconds(Seconds(std::max<int64_t>(ReadTick() - since, 0)));
  if (activity.graph == graph_) {
    reading.set_activity(Stats::ACTIVITY_RUNNING);
    reading.set_subject(activity.task);
    reading.set_busy_seconds(reading.busy_seconds() + reading.seconds());
  } else if (is_busy) {
    reading.set_activity(Stats::ACTIVITY_ELSEWHERE);
    reading.set_subject(activity.graph != 0 ? 1 : 0);
  } else {
    reading.set_activity(waiting.kind == Position::Kind::kRun    ? Stats::ACTIVITY_MEETING
                         : waiting.kind == Position::Kind::kSend ? Stats::ACTIVITY_SENDING
                                                                 : Stats::ACTIVITY_RECEIVING);
    reading.set_subject(waiting.subject);
  }
  if (reading.seconds() > 0 && worker.IsStopped()) reading.set_activity(Stats::ACTIVITY_STOPPED);
}

absl::Status Instruments::StartTracing() {
  if (!has_rings_ && panel_->ring_bytes() != 0) {
    RETURN_IF_ERROR(account_.Charge(panel_->ring_bytes()));
    if (absl::Status reserved = panel_->ReserveRings(); !reserved.ok()) {
      account_.Refund(panel_->ring_bytes());
      return reserved;
    }
    has_rings_ = true;
  }
  // What is left is from a tracer that went away.
  for (size_t index = 0; ReadTick() >= traced_until_ && index < processes_.size(); ++index) {
    Meter& meter = panel_->meters()[index];
    meter.taken.set(meter.recorded.get());
    processes_[index].dropped = meter.dropped.get();
  }
  traced_until_ = ReadTick() + std::chrono::nanoseconds(kTraceLease).count();
  panel_->TraceUntil(traced_until_);
  return absl::OkStatus();
}

void Instruments::TakeEvents(size_t index, v1::TraceResponse& trace) {
  Meter& meter = panel_->meters()[index];
  Process& process = processes_[index];
  const uint64_t first = meter.taken.get();
  const uint64_t count = std::min<uint64_t>(meter.recorded.get() - first, Panel::kRingEvents);
  for (uint64_t number = first; number < first + count; ++number) {
    const Event& event = panel_->event(index, number);
    v1::TraceEvent& out = *trace.add_events();
    out.set_actor(process.actor);
    out.set_kind(static_cast<v1::TraceEvent::Kind>(event.position.kind));
    out.set_subject(event.position.subject);
    out.set_execution(event.execution);
    out.set_start(event.start);
    out.set_end(event.end);
  }
  meter.taken.set(first + count);
  const uint64_t dropped = meter.dropped.get();
  trace.set_dropped(trace.dropped() + dropped - std::exchange(process.dropped, dropped));
}

}  // namespace daglane::daemon
