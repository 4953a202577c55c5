// The feeder's ends of a graph's channels, with the counters and the tickets that go with them.
#pragma once

#include <functional>

#include "core/value/transport_hint_check.h"
#include "daglane/v1/plan.pb.h"
#include "feeder/execution_counters.h"
#include "feeder/submission_order.h"
#include "transport/envelope.h"
#include "transport/setup/open_endpoints.h"

namespace daglane::client {

struct ChannelBackendOptions {
  // The order that the graph's executions join.
  std::shared_ptr<SubmissionOrder> order;
  // A daemon leaves its `actors` empty.
  SubmissionOrder::Source::Options source;
  // Passes a deadline or a cancellation on to the other nodes, if there are any.
  std::function<void(const internal::Limit&)> relay;
};

// Whether any actor is on another node than the feeder.
inline bool SpansNodes(const v1::Plan& plan) {
  return std::ranges::count(plan.actors(), plan.client_node(), &v1::Placement::node) !=
         plan.actors_size();
}

// One thread at a time writes, and one at a time reads.
class GraphChannels {
 public:
  GraphChannels(const v1::Plan& plan, Endpoints endpoints, ChannelBackendOptions options);

  std::span<const int> sockets() const { return sockets_; }
  size_t num_outputs() const { return readers_.size(); }
  SubmissionOrder::Source& source() { return source_; }
  ExecutionCounters& counters() { return counters_; }
  TraceRecorder& recorder() const { return *recorder_; }

  // These are for the thread that writes.

  bool Writable() const { return std::ranges::all_of(live_writers_, &ChannelWriter::Writable); }
  // Takes the next turn in the order of submission, and adds the precedents of `given` if there is
  // one.
  Ticket NextTicket(const Ticket* given);
  // Requires Writable(). Starts an execution, whose values all travel with `ticket` unless that is
  // null. It may move from them.
  void Write(uint64_t execution, std::span<Value> values, const Value& ticket, Deadline deadline,
             ReplicaChoice replicas = {});
  // Writes to each actor that takes a start signal, and says whether all had room.
  bool Signal(const Value& ticket, const Value& value = {}) const;
  // Writes to it no more.
  void LoseReplica(Replica replica);
  void Cancel(uint64_t execution) const { Limit(execution, SharedCounters::kCancelled); }
  Value Borrow(size_t input, DType dtype, Dims shape);

  // These are for the thread that reads. Readable may race with Read.

  bool Readable(size_t output) const { return readers_[output]->Readable(); }
  // Requires Readable(output). The value still has its ticket.
  Value Read(size_t output) const { return readers_[output]->Read(); }
  // Counts and traces a read that began at `start`, by the recorder's BeginStep.
  void NoteRead(size_t output, uint64_t execution, int64_t start) {
    recorder_->EndStep(probes_[output].position, execution, start);
    probes_[output].CountRead();
  }

 private:
  struct Outlet {
    ChannelWriter* writer;
    ChannelProbe probe;
    // Set if its reader is a replica.
    std::optional<Replica> reader;
  };

  struct Input {
    std::string name;
    TransportHintCheck hint_check;
    // One for each node on which it is read.
    std::vector<Outlet> outlets;
  };

  static void Start(ChannelWriter& writer, const Value& ticket, Value value);
  void Limit(uint64_t execution, int64_t deadline) const;

  ChannelBackendOptions options_;
  SubmissionOrder::Source source_;
  std::unique_ptr<TraceRecorder> recorder_;
  ExecutionCounters counters_;
  std::vector<std::unique_ptr<ChannelWriter>> writers_;
  std::vector<Input> inputs_;
  std::vector<ChannelWriter*> live_writers_;
  std::vector<Outlet> starts_;
  std::vector<std::unique_ptr<ChannelReader>> readers_;
  std::vector<ChannelProbe> probes_;
  std::vector<int> sockets_;
};

}  // namespace daglane::client
