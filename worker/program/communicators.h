// An actor's ranks in one graph's communicators.
#pragma once

#include <atomic>
#include <map>
#include <memory>

#include "transport/setup/open_endpoints.h"
#include "worker/program/collective_context.h"
#include "worker/program/worker_context.h"

namespace daglane::worker {

class Communicators {
 public:
  static absl::StatusOr<std::unique_ptr<Communicators>> Create(const internal::Install& install,
                                                               WorkerContext& context,
                                                               EndpointContext& endpoint_context);
  ~Communicators() { Abort(); }

  // Gives the groups their channels. Call it once those are open.
  void Connect(const internal::Install& install, const Endpoints& endpoints);
  CollectiveContext CollectiveContextOf(const v1::Meeting& planned, GpuBackend* gpu) const;

  // The answer to Install.
  absl::StatusOr<Value> Invite();
  void Introduce(const internal::Introduce& introduction);

  bool introduced() const { return introduced_; }
  // Requires introduced(). It waits for the other ranks, and tells the daemon how that went.
  void Join();

  // Frees whatever waits for a peer. Call it before the channels close.
  void Abort() { context_.watchdog.Forget(deployment_); }
  // Another thread does that as soon as the graph ends.
  bool aborted() const { return aborted_; }

 private:
  struct Rank {
    std::shared_ptr<Membership> communicator;
    // The same object, if it is one of these.
    group::Group* group = nullptr;
    Communicator* carrier = nullptr;
    bool is_supplied = false;
    bool is_first = false;
    std::string invitation;
  };

  Communicators(const internal::Install& install, WorkerContext& context)
      : deployment_(install.deployment()), actor_(install.actor()), context_(context) {}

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
  bool introduced_ = false;
  std::atomic<bool> aborted_ = false;
};

}  // namespace daglane::worker
