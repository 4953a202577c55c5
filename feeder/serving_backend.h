// Feeding a serving graph through its channels. Its executions overtake each other, so each value
// travels in an envelope that says which one it is of.
#pragma once

#include <atomic>
#include <vector>

#include "feeder/delivery_queue.h"
#include "feeder/graph_channels.h"
#include "feeder/replica_loads.h"

namespace daglane::client {

// As a FeederBackend, it runs each request as one execution. A StreamBackend uses the other
// methods.
class ServingBackend final : public FeederBackend {
 public:
  ServingBackend(const v1::Plan& plan, Endpoints endpoints, ChannelBackendOptions options);

  Pace pace() const override { return Pace::kQuick; }
  std::span<const int> sockets() const override { return channels_.sockets(); }
  bool CanSend() override { return is_broken_ || channels_.Writable(); }
  void Send(std::span<Value> inputs, const Submission& submission) override;
  void Cancel(uint64_t request) override;
  Value Borrow(size_t input, DType dtype, Dims shape) override {
    return channels_.Borrow(input, dtype, shape);
  }
  bool Arrived(size_t output) const override;
  Value Take(size_t output, ResultTag& tag) override;
  void LoseReplica(Replica replica, const Value& error) override;

  // Starts an execution with that envelope, whose `execution` it chooses. It requires CanSend(),
  // and that fewer than max_inflight are unfinished. One that ends its request releases its
  // replicas.
  void Start(std::span<Value> inputs, Envelope envelope, const Submission& submission);
  // Whether the last value that was taken was sent together with one that has yet to be.
  bool ExpectsMore() const {
    return !is_broken_ && std::ranges::any_of(sources_, &Source::expects_more);
  }
  ReplicaLoads& loads() { return loads_; }
  ExecutionCounters& counters() { return channels_.counters(); }

 private:
  struct Place {
    // How many outputs its execution lacks. It is free if that is 0, and only then do the rest
    // change.
    std::atomic<size_t> missing = 0;
    Envelope envelope;
    // By output: whether it has come.
    std::vector<bool> has;
  };

  // One channel from which an output may come. Each replica that makes it has one.
  struct Source {
    size_t output = 0;
    std::optional<Replica> writer;
    std::atomic<bool> is_lost = false;
    bool expects_more = false;
  };

  Place& PlaceOf(uint64_t execution) { return places_[execution & (places_.size() - 1)]; }
  bool IsReadable(size_t source) const {
    return !sources_[source].is_lost && channels_.Readable(source);
  }
  void NoteOutput(Place& place, size_t output, const Value& value);
  void Break(const Value& error);

  const std::shared_ptr<Doorbell> doorbell_;
  GraphChannels channels_;
  ReplicaLoads loads_;
  // What actors know request 0 as. It is random, so that ids never repeat.
  const uint64_t first_id_;
  std::vector<Place> places_;
  uint64_t num_requests_ = 0;
  uint64_t next_execution_ = 0;

  // In the order of the plan's outputs.
  std::vector<Source> sources_;
  // By output.
  std::vector<std::vector<size_t>> sources_of_;
  // The errors that stand for the outputs of replicas that have died.
  DeliveryQueue failures_;
  uint64_t num_finished_ = 0;
  // Once the executions cannot be told apart any more, every request fails with this error.
  Value breakage_;
  std::atomic<bool> is_broken_ = false;
  std::atomic<bool> owes_failure_ = false;
};

}  // namespace daglane::client
