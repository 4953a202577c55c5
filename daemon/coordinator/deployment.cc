#include "daemon/coordinator/deployment.h"

#include <algorithm>

#include "core/base/status.h"
#include "daemon/coordinator/remote_part.h"

namespace daglane::daemon {

Crew::Crew(std::vector<NodeLayout> layouts, const Base& base, Reporter listener)
    : id_(layouts[0].layout.graph()),
      listener_(std::move(listener)),
      unanswered_(layouts.size()),
      posts_(layouts.size()) {
  for (size_t post = 0; post < posts_.size(); ++post) {
    const Reporter report = std::bind_front(&Crew::OnReport, this, post);
    if (post == 0) {
      auto local = std::make_unique<LocalPart>(
          *base.host, base.session ? base.session->echo() : nullptr, base.doorbell, report);
      local_ = local.get();
      posts_[post].part = std::move(local);
    } else {
      posts_[post].part = MakeRemotePart(base.peers.at(layouts[post].node), base.session, report);
    }
    for (const internal::Layout::Member& member : layouts[post].layout.members())
      unjoined_ += member.install().ranks().empty() ? 0 : 1;
  }
  for (size_t post = 0; post < posts_.size(); ++post) {
    internal::Order order;
    *order.mutable_start() = std::move(layouts[post].layout);
    posts_[post].part->Send(std::move(order));
  }
}

// The parts must be quiet before anything that their reports touch is destroyed.
Crew::~Crew() {
  Close();
  Join();
}

absl::StatusOr<WiredPart::Process> Crew::Start(bool needs_introduction,
                                               const Cancelled& cancelled) {
  RETURN_IF_ERROR(Await(unanswered_, cancelled));
  internal::Order order;
  order.mutable_install();
  RETURN_IF_ERROR(Round(order, cancelled));
  if (needs_introduction) {
    *order.mutable_introduce() = introduction_;
    order.mutable_introduce()->set_graph(id_);
    RETURN_IF_ERROR(Round(order, cancelled));
  }
  std::optional<WiredPart::Process> feeder = local_->TakeFeeder();
  if (!feeder) return CallCancelled();
  return *std::move(feeder);
}

void Crew::SendToAll(const internal::Order& order) const {
  for (const Post& post : posts_) post.part->Send(order);
}

absl::Status Crew::Round(const internal::Order& order, const Cancelled& cancelled) {
  if (const std::scoped_lock lock(mutex_); !ended_) {
    unanswered_ = posts_.size();
    SendToAll(order);
  }
  return Await(unanswered_, cancelled);
}

absl::Status Crew::Await(const size_t& countdown, const Cancelled& cancelled) {
  std::unique_lock lock(mutex_);
  while (!changed_.wait_for(lock, kCancelCheck, [&] { return countdown == 0 || ended_; })) {
    if (cancelled()) return CallCancelled();
  }
  return ended_ ? CallCancelled() : absl::OkStatus();
}

void Crew::Relay(const internal::Limit& limit) const {
  internal::Order order;
  *order.mutable_limit() = limit;
  for (const Post& post : std::span(posts_).subspan(1)) post.part->Send(order);
}

uint64_t Crew::Observe(internal::Observe::Tracing tracing) {
  const std::scoped_lock lock(mutex_);
  internal::Order order;
  order.mutable_observe()->set_serial(++serial_);
  order.mutable_observe()->set_tracing(tracing);
  asked_at_ = ReadClock();
  SendToAll(order);
  return serial_;
}

std::vector<internal::Observation> Crew::Collect(uint64_t serial, Deadline deadline,
                                                 bool takes_events) {
  auto has_answered = [serial](const Post& post) { return post.observation.serial() >= serial; };
  std::unique_lock lock(mutex_);
  changed_.wait_until(lock, deadline, [&] { return std::ranges::all_of(posts_, has_answered); });
  std::vector<internal::Observation> answers;
  for (Post& post : posts_) {
    if (!has_answered(post)) continue;
    internal::Observation& answer = answers.emplace_back(post.observation);
    if (takes_events) answer.mutable_trace()->Swap(&post.trace);
  }
  return answers;
}

void Crew::OnReport(size_t post, const internal::Report& report) {
  std::unique_lock lock(mutex_);
  if (report.has_answer()) {
    const auto& invitations = report.answer().invitations();
    introduction_.mutable_invitations()->insert(invitations.begin(), invitations.end());
    --unanswered_;
  } else if (report.has_observation()) {
    Note(post, report.observation());
  } else if (!report.has_joined() || --unjoined_ == 0) {
    lock.unlock();
    listener_(report);
  }
  changed_.notify_all();
}

void Crew::Note(size_t index, const internal::Observation& observation) {
  Post& post = posts_[index];
  const int64_t round_trip = ReadClock() - asked_at_;
  if (index != 0 && observation.serial() == serial_ && round_trip < post.round_trip) {
    post.round_trip = round_trip;
    post.clock_offset = asked_at_ + (round_trip / 2) - observation.clock();
  }
  post.trace.set_dropped(post.trace.dropped() + observation.trace().dropped());
  for (const v1::TraceEvent& event : observation.trace().events()) {
    v1::TraceEvent& shifted = *post.trace.add_events() = event;
    shifted.set_wiring(id_);
    shifted.set_start(event.start() + post.clock_offset);
    shifted.set_end(event.end() + post.clock_offset);
  }
  post.observation.set_serial(observation.serial());
  post.observation.set_obstacle(observation.obstacle());
  *post.observation.mutable_readings() = observation.readings();
}

void Crew::End(bool for_good) {
  const std::scoped_lock lock(mutex_);
  if (closed_) return;
  ended_ = true;
  changed_.notify_all();
  internal::Order order;
  order.mutable_end()->set_for_good(for_good);
  SendToAll(order);
}

void Crew::Close() {
  const std::scoped_lock lock(mutex_);
  ended_ = closed_ = true;
  changed_.notify_all();
  for (const Post& post : posts_) post.part->Close();
}

void Crew::Join() {
  for (const Post& post : posts_) post.part->Join();
}

}  // namespace daglane::daemon
