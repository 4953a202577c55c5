// An actor's ranks in one graph's communicators, and its turns to use them.
//
// It stands in for the reader of the graph's start signal, and is readable once a ticket's turn has
// come. The first turn is not an execution's: in it the ranks join their communicators. That waits
// for peers as any transfer does, and so needs a place in the same order.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>

#include "transport/setup/open_endpoints.h"
#include "worker/program/collective_context.h"
#include "worker/program/worker_context.h"

namespace daglane::worker {

class Communicators final : public ChannelReader {
 public:
  static absl::StatusOr<std::unique_ptr<Communicators>> Create(const internal::Install& install,
                                                               WorkerContext& context,
                                                               EndpointContext& endpoint_context);
  ~Communicators() override;

  // Gives the groups their channels. Call it once those are open.
  void Connect(const internal::Install& install, const Endpoints& endpoints);
  CollectiveContext CollectiveContextOf(const v1::Meeting& planned, GpuBackend* gpu) const;

  // The answer to Install.
  absl::StatusOr<Value> Invite();
  void Introduce(const internal::Introduce& introduction);

  // An actor that has a rank but no task gets no tickets, and joins as soon as it is introduced.
  void TakeTicketsFrom(ChannelReader* start) { start_ = start; }

  bool Readable() const override;
  Value Read() override { return *std::exchange(ticket_, std::nullopt); }

  bool joined() const { return joined_; }
  // Takes the first turn, if it has come, and tells the daemon how that went.
  void JoinInTurn();
  void FinishTurn() { context_.execution_order.Finish(deployment_); }

  // Frees whatever waits for a peer. Call it before the channels close.
  void Abort() { context_.watchdog.Forget(deployment_); }
  // Another thread does that as soon as the graph ends.
  bool aborted() const { return aborted_; }

 private:
  struct Rank {
    std::shared_ptr<Membership> communicator;
    // The same object, if it is one of these.
    group::Group* group = nullptr;
    GpuCommunicator* nccl = nullptr;
    bool is_first = false;
    std::string invitation;
  };

  Communicators(const internal::Install& install, WorkerContext& context);

  absl::Status Open(const internal::Rank& planned, EndpointContext& endpoint_context);
  absl::Status Watch();
  // Tells the daemon of a failure, or with a null, that the ranks have joined.
  void Notify(const Value& outcome) const;
  Value Failure(std::string_view doing, const absl::Status& cause) const;

  const uint32_t deployment_;
  const std::string actor_;
  WorkerContext& context_;
  // By position in the plan, which is the order in which every actor joins them.
  std::map<int, Rank> ranks_;
  ChannelReader* start_ = nullptr;
  mutable std::optional<Value> ticket_;
  bool introduced_ = false;
  bool joined_ = false;
  std::atomic<bool> aborted_ = false;
};

}  // namespace daglane::worker
