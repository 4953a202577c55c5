#include "daemon/coordinator/deployment.h"

#include <algorithm>

#include "core/base/status.h"
#include "daemon/coordinator/remote_part.h"

namespace daglane::daemon {

Deployment::Deployment(std::vector<NamedNodePlan> node_plans, const Base& base, Reporter listener)
    : id_(node_plans[0].node_plan.deployment()),
      listener_(std::move(listener)),
      unanswered_(node_plans.size()),
      parts_(node_plans.size()) {
  for (size_t part_state = 0; part_state < parts_.size(); ++part_state) {
    const Reporter report = std::bind_front(&Deployment::OnReport, this, part_state);
    if (part_state == 0) {
      auto local = std::make_unique<LocalPart>(
          *base.resources, base.session ? base.session->echo() : nullptr, base.doorbell, report);
      local_ = local.get();
      parts_[part_state].part = std::move(local);
    } else {
      parts_[part_state].part =
          MakeRemotePart(base.peers.at(node_plans[part_state].node), base.session, report);
    }
    for (const internal::NodePlan::Member& member : node_plans[part_state].node_plan.members())
      unjoined_ += member.install().ranks().empty() ? 0 : 1;
  }
  for (size_t part_state = 0; part_state < parts_.size(); ++part_state) {
    internal::Order order;
    *order.mutable_start() = std::move(node_plans[part_state].node_plan);
    parts_[part_state].part->Send(std::move(order));
  }
}

// The parts must be quiet before anything that their reports touch is destroyed.
Deployment::~Deployment() {
  Close();
  Join();
}

absl::StatusOr<WiredPart::Process> Deployment::Start(bool needs_introduction,
                                                     const Cancelled& cancelled) {
  RETURN_IF_ERROR(Await(unanswered_, cancelled));
  internal::Order order;
  order.mutable_install();
  RETURN_IF_ERROR(Round(order, cancelled));
  if (needs_introduction) {
    *order.mutable_introduce() = introduction_;
    order.mutable_introduce()->set_deployment(id_);
    RETURN_IF_ERROR(Round(order, cancelled));
  }
  std::optional<WiredPart::Process> feeder = local_->TakeFeeder();
  if (!feeder) return CallCancelled();
  return *std::move(feeder);
}

void Deployment::SendToAll(const internal::Order& order) const {
  for (const PartState& part_state : parts_) part_state.part->Send(order);
}

absl::Status Deployment::Round(const internal::Order& order, const Cancelled& cancelled) {
  if (const std::scoped_lock lock(mutex_); !ended_) {
    unanswered_ = parts_.size();
    SendToAll(order);
  }
  return Await(unanswered_, cancelled);
}

absl::Status Deployment::Await(const size_t& countdown, const Cancelled& cancelled) {
  std::unique_lock lock(mutex_);
  while (!changed_.wait_for(lock, kCancelCheck, [&] { return countdown == 0 || ended_; })) {
    if (cancelled()) return CallCancelled();
  }
  return ended_ ? CallCancelled() : absl::OkStatus();
}

void Deployment::Relay(const internal::Limit& limit) const {
  internal::Order order;
  *order.mutable_limit() = limit;
  for (const PartState& part_state : std::span(parts_).subspan(1)) part_state.part->Send(order);
}

uint64_t Deployment::Observe(internal::Observe::Tracing tracing) {
  const std::scoped_lock lock(mutex_);
  internal::Order order;
  order.mutable_observe()->set_serial(++serial_);
  order.mutable_observe()->set_tracing(tracing);
  asked_at_ = ReadClock();
  SendToAll(order);
  return serial_;
}

std::vector<internal::Observation> Deployment::Collect(uint64_t serial, Deadline deadline,
                                                       bool takes_events) {
  auto has_answered = [serial](const PartState& part_state) {
    return part_state.observation.serial() >= serial;
  };
  std::unique_lock lock(mutex_);
  changed_.wait_until(lock, deadline, [&] { return std::ranges::all_of(parts_, has_answered); });
  std::vector<internal::Observation> answers;
  for (PartState& part_state : parts_) {
    if (!has_answered(part_state)) continue;
    internal::Observation& answer = answers.emplace_back(part_state.observation);
    if (takes_events) answer.mutable_trace()->Swap(&part_state.trace);
  }
  return answers;
}

void Deployment::OnReport(size_t part_state, const internal::Report& report) {
  std::unique_lock lock(mutex_);
  if (report.has_answer()) {
    const auto& invitations = report.answer().invitations();
    introduction_.mutable_invitations()->insert(invitations.begin(), invitations.end());
    --unanswered_;
  } else if (report.has_observation()) {
    Note(part_state, report.observation());
  } else if (!report.has_joined() || --unjoined_ == 0) {
    lock.unlock();
    listener_(report);
  }
  changed_.notify_all();
}

void Deployment::Note(size_t index, const internal::Observation& observation) {
  PartState& part_state = parts_[index];
  const int64_t round_trip = ReadClock() - asked_at_;
  if (index != 0 && observation.serial() == serial_ && round_trip < part_state.round_trip) {
    part_state.round_trip = round_trip;
    part_state.clock_offset = asked_at_ + (round_trip / 2) - observation.clock();
  }
  part_state.trace.set_dropped(part_state.trace.dropped() + observation.trace().dropped());
  for (const v1::TraceEvent& event : observation.trace().events()) {
    v1::TraceEvent& shifted = *part_state.trace.add_events() = event;
    shifted.set_wiring(id_);
    shifted.set_start(event.start() + part_state.clock_offset);
    shifted.set_end(event.end() + part_state.clock_offset);
  }
  part_state.observation.set_serial(observation.serial());
  part_state.observation.set_obstacle(observation.obstacle());
  *part_state.observation.mutable_readings() = observation.readings();
}

void Deployment::End(bool for_good) {
  const std::scoped_lock lock(mutex_);
  if (closed_) return;
  ended_ = true;
  changed_.notify_all();
  internal::Order order;
  order.mutable_end()->set_for_good(for_good);
  SendToAll(order);
}

void Deployment::Close() {
  const std::scoped_lock lock(mutex_);
  ended_ = closed_ = true;
  changed_.notify_all();
  for (const PartState& part_state : parts_) part_state.part->Close();
}

void Deployment::Join() {
  for (const PartState& part_state : parts_) part_state.part->Join();
}

}  // namespace daglane::daemon
