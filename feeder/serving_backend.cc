#include "feeder/serving_backend.h"

#include <bit>

#include "absl/log/check.h"
#include "absl/random/random.h"
#include "feeder/signature.h"

namespace daglane::client {
namespace {

// Null if there is no memory for it. The reader then finds it lost, and ends the graph.
Value Seal(const Envelope& envelope, const Ticket& ticket) {
  Value sealed = CatchErrors([&] {
    std::string bytes;
    if (!ticket.precedents.empty()) ticket.AppendTo(bytes);
    return envelope.ToValue(bytes);
  });
  return IsError(sealed) ? Value() : sealed;
}

}  // namespace

ServingBackend::ServingBackend(const v1::Plan& plan, Endpoints endpoints,
                               ChannelBackendOptions options)
    : doorbell_(endpoints.doorbells.at(0)),
      channels_(plan, std::move(endpoints), std::move(options)),
      loads_(plan),
      first_id_(absl::Uniform<uint64_t>(absl::BitGen()) >> 2),
      places_(std::bit_ceil<size_t>(plan.options().max_inflight())),
      sources_(plan.outputs_size()),
      sources_of_(NumDistinctOutputs(plan)) {
  absl::flat_hash_map<int, const v1::Placement*> writers;
  for (const v1::Edge& edge : plan.edges()) {
    if (edge.reader() == kClient) writers[edge.value()] = &plan.actors(edge.writer());
  }
  for (int i = 0, originals = static_cast<int>(sources_of_.size()); i < plan.outputs_size(); ++i) {
    sources_[i].output = i < originals ? i : plan.copied_outputs(i - originals);
    sources_of_[sources_[i].output].push_back(i);
    const v1::Placement& writer = *writers.at(plan.outputs(i));
    if (writer.has_replica()) sources_[i].writer = Replica::From(writer.replica());
  }
  if (!plan.communicators().empty())
    CHECK(channels_.Signal(Seal({.flags = Envelope::kJoin}, channels_.source().Join())));
}

void ServingBackend::Send(std::span<Value> inputs, const Submission& submission) {
  Start(inputs,
        {.request = num_requests_++, .flags = Envelope::kEndsRequest, .replicas = loads_.Acquire()},
        submission);
}

void ServingBackend::Start(std::span<Value> inputs, Envelope envelope,
                           const Submission& submission) {
  if (is_broken_) [[unlikely]] {
    owes_failure_ = true;
    return doorbell_->Ring();
  }
  while (PlaceOf(next_execution_).missing.load(std::memory_order_acquire) != 0) ++next_execution_;
  Place& place = PlaceOf(next_execution_);
  envelope.execution = next_execution_++;
  envelope.client = submission.client;
  place.envelope = envelope;
  place.has.assign(sources_of_.size(), false);
  place.missing.store(sources_of_.size(), std::memory_order_release);
  envelope.request += first_id_;
  channels_.Write(envelope.execution, inputs,
                  Seal(envelope, channels_.NextTicket(submission.ticket)), submission.deadline,
                  envelope.replicas);
  // Only a StreamBackend, which sends and takes under one lock, leaves a set unvisited.
  for (const Source& source : sources_) {
    if (source.writer && envelope.replicas.chosen[source.writer->set] == ReplicaChoice::kNone &&
        !place.has[source.output]) {
      failures_.Add(source.output, {place.envelope.request}, Value::Skipped());
      NoteOutput(place, source.output, {});
      doorbell_->Ring();
    }
  }
}

void ServingBackend::Cancel(uint64_t request) {
  for (const Place& place : places_) {
    if (place.missing != 0 && place.envelope.request == request)
      channels_.Cancel(place.envelope.execution);
  }
}

bool ServingBackend::Arrived(size_t output) const {
  if (is_broken_) return owes_failure_;
  return failures_.HasNext(output) ||
         std::ranges::any_of(sources_of_[output],
                             std::bind_front(&ServingBackend::IsReadable, this));
}

Value ServingBackend::Take(size_t output, ResultTag& tag) {
  if (is_broken_) [[unlikely]] {
    owes_failure_ = false;
    tag.request = kEveryRequest;
    return breakage_;
  }
  if (failures_.HasNext(output)) [[unlikely]] {
    return failures_.Take(tag);
  }
  const size_t source = *std::ranges::find_if(sources_of_[output],
                                              std::bind_front(&ServingBackend::IsReadable, this));
  const int64_t start = channels_.recorder().BeginStep();
  Value value = channels_.Read(source);
  if (!HasTicket(value)) [[unlikely]] {
    Break(LostEnvelope(value));
    return Take(output, tag);
  }
  const Value sealed = TakeTicket(value);
  std::string_view bytes = sealed.AsBytes();
  const Envelope envelope = Envelope::TakeFrom(bytes);
  channels_.NoteRead(source, envelope.execution, start);
  tag.request = envelope.request - first_id_;
  sources_[source].expects_more = envelope.has(Envelope::kMoreFollow);
  NoteOutput(PlaceOf(envelope.execution), output, value);
  return value;
}

void ServingBackend::NoteOutput(Place& place, size_t output, const Value& value) {
  if (IsError(value)) channels_.counters().CountFailedOutput();
  if (place.missing.load(std::memory_order_acquire) == 1) {
    channels_.counters().Finish(place.envelope.execution);
    channels_.source().NoteIdle(++num_finished_);
    if (place.envelope.has(Envelope::kEndsRequest)) loads_.Release(place.envelope.replicas);
  }
  place.has[output] = true;
  --place.missing;
}

void ServingBackend::LoseReplica(Replica replica, const Value& error) {
  loads_.NoteLost(replica);
  channels_.LoseReplica(replica);
  const Envelope news{
      .request = replica.set, .step = replica.index, .flags = Envelope::kReplicaLost};
  if (!channels_.Signal(Seal(news, {}), error)) Break(error);
  for (Source& source : sources_) {
    if (source.writer != replica) continue;
    source.is_lost = true;
    source.expects_more = false;
    for (Place& place : places_) {
      if (place.missing == 0 || place.has[source.output] ||
          !place.envelope.replicas.Visits(replica))
        continue;
      failures_.Add(source.output, {place.envelope.request}, error);
      NoteOutput(place, source.output, error);
    }
  }
  doorbell_->Ring();
}

void ServingBackend::Break(const Value& error) {
  if (!is_broken_) breakage_ = error;
  owes_failure_ = is_broken_ = true;
}

}  // namespace daglane::client
