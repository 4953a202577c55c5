#include "daemon/coordinator/deployment.h"

#include <algorithm>

#include "daemon/coordinator/remote_part.h"

namespace daglane::daemon {

Deployment::Deployment(std::vector<NamedNodePlan> node_plans, const Base& base, Reporter listener)
    : id_(node_plans[0].node_plan.deployment()),
      listener_(std::move(listener)),
      parts_(node_plans.size()) {
  for (size_t index = 0; index < parts_.size(); ++index) {
    const Reporter report = guard_.Wrap(std::bind_front(&Deployment::OnReport, this, index));
    if (index == 0) {
      auto local = std::make_unique<LocalPart>(*base.resources,
                                               base.session ? base.session->echo() : nullptr,
                                               base.feeder_doorbell, report);
      local_ = local.get();
      parts_[index].part = std::move(local);
    } else {
      parts_[index].part = MakeRemotePart(base.peers.at(node_plans[index].node), base.session,
                                          base.resources->threads().pool(), report);
    }
    for (const internal::NodePlan::Member& member : node_plans[index].node_plan.members())
      unjoined_ += member.install().ranks().empty() ? 0 : 1;
    internal::Order order;
    *order.mutable_start() = std::move(node_plans[index].node_plan);
    parts_[index].part->Send(std::move(order));
  }
}

Async<WiredPart::Process> Deployment::Start(bool needs_introduction) {
  co_await AwaitAnswers();
  internal::Order order;
  order.mutable_install();
  SendToAll(order);
  co_await AwaitAnswers();
  if (needs_introduction) {
    *order.mutable_introduce() = introduction_;
    order.mutable_introduce()->set_deployment(id_);
    SendToAll(order);
    co_await AwaitAnswers();
  }
  co_return local_->TakeFeederEnds();
}

Async<> Deployment::AwaitAnswers() {
  co_await reported_.Until([this] { return num_answers_ == parts_.size(); });
  num_answers_ = 0;
}

void Deployment::SendToAll(const internal::Order& order) const {
  for (const PartState& each : parts_) each.part->Send(order);
}

void Deployment::Relay(const internal::Limit& limit) const {
  internal::Order order;
  *order.mutable_limit() = limit;
  for (const PartState& each : std::span(parts_).subspan(1)) each.part->Send(order);
}

uint64_t Deployment::Observe(internal::Observe::Tracing tracing) {
  internal::Order order;
  order.mutable_observe()->set_serial(++serial_);
  order.mutable_observe()->set_tracing(tracing);
  asked_at_ = ReadClock();
  SendToAll(order);
  return serial_;
}

Async<std::vector<internal::Observation>> Deployment::Collect(uint64_t serial, Deadline deadline,
                                                              bool takes_events) {
  auto has_answered = [serial](const PartState& each) {
    return each.observation.serial() >= serial;
  };
  co_await reported_.Until([&] { return std::ranges::all_of(parts_, has_answered); }, deadline);
  std::vector<internal::Observation> answers;
  for (PartState& each : parts_) {
    if (!has_answered(each)) continue;
    internal::Observation& answer = answers.emplace_back(each.observation);
    if (takes_events) answer.mutable_trace()->Swap(&each.trace);
  }
  co_return answers;
}

void Deployment::OnReport(size_t index, internal::Report report) {
  reported_.NotifyAll();
  if (report.has_answer()) {
    const auto& invitations = report.answer().invitations();
    introduction_.mutable_invitations()->insert(invitations.begin(), invitations.end());
    ++num_answers_;
  } else if (report.has_observation()) {
    NoteObservation(index, report.observation());
  } else if (!report.has_joined() || --unjoined_ == 0) {
    listener_(std::move(report));
  }
}

void Deployment::NoteObservation(size_t index, const internal::Observation& observation) {
  PartState& state = parts_[index];
  const int64_t round_trip = ReadClock() - asked_at_;
  if (index != 0 && observation.serial() == serial_ && round_trip < state.round_trip) {
    state.round_trip = round_trip;
    state.clock_offset = asked_at_ + (round_trip / 2) - observation.clock();
  }
  state.trace.set_dropped(state.trace.dropped() + observation.trace().dropped());
  for (const v1::TraceEvent& event : observation.trace().events()) {
    v1::TraceEvent& shifted = *state.trace.add_events() = event;
    shifted.set_wiring(id_);
    shifted.set_start(event.start() + state.clock_offset);
    shifted.set_end(event.end() + state.clock_offset);
  }
  state.observation.set_serial(observation.serial());
  state.observation.set_obstacle(observation.obstacle());
  *state.observation.mutable_readings() = observation.readings();
}

void Deployment::End(bool for_good) {
  internal::Order order;
  order.mutable_end()->set_for_good(for_good);
  if (!closed_) SendToAll(order);
}

void Deployment::Close() {
  closed_ = true;
  for (const PartState& each : parts_) each.part->Close();
}

Async<> Deployment::Join() {
  for (const PartState& each : parts_) co_await each.part->Join();
}

}  // namespace daglane::daemon
