// A client's hold on an actor that stands apart from any graph, or on one of its replicas.
#pragma once

#include <memory>
#include <string>

#include "client/session.h"
#include "feeder/feeder.h"

namespace daglane::client {

// Thread-safe. Destroying it kills the actor, if that is the session's own.
class ActorHandle {
 public:
  struct Options {
    bool detached;
    // For the constructor.
    bool wait;
  };

  // `fields` is a map in the shape of an actor in a graph file.
  static absl::StatusOr<std::unique_ptr<ActorHandle>> Create(std::shared_ptr<Session> session,
                                                             const Value& fields, Options options);
  static absl::StatusOr<std::unique_ptr<ActorHandle>> Find(std::shared_ptr<Session> session,
                                                           std::string_view name);

  ~ActorHandle();

  const std::string& name() const { return target_.name; }
  uint32_t instance() const { return target_.instance; }

  // As in its ActorInfo, from when this handle was made.
  bool has_failed() const { return info_.state() == v1::STATE_FAILED; }
  int num_replicas() const { return std::max(info_.replicas(), 1); }
  const google::protobuf::RepeatedPtrField<v1::MethodDef>& methods() const {
    return info_.methods();
  }

  // Those after this one that are still there. They are the session's own if this one is.
  absl::StatusOr<std::vector<std::unique_ptr<ActorHandle>>> OtherReplicas() const;

  // See feeder/call_backend.h for its inputs.
  Feeder& feeder() const { return *pooled_->feeder; }

  // Starts an ordinary call, with a list of arguments and a map of keywords. One session's calls
  // run in the order in which they were made. Returns as Feeder::Submit does.
  Value Call(std::string_view method, const Value& args, const Value& kwargs,
             ExecutionRef& call) const;

  // Has the actor skip the call with that number, unless it has started. It waits until the actor's
  // worker knows.
  absl::Status CancelCall(uint64_t number) const;

  // Killing again does nothing.
  absl::Status Kill();
  // Kills only its process, so that it is restarted if its max_restarts allows.
  absl::Status Restart() const;

 private:
  ActorHandle(std::shared_ptr<Session> session, const v1::ActorInfo& actor, bool owned)
      : session_(std::move(session)), info_(actor), target_(Target::Of(actor)), owned_(owned) {}

  static absl::StatusOr<std::unique_ptr<ActorHandle>> Open(std::shared_ptr<Session> session,
                                                           const v1::ActorInfo& actor, bool owned);

  std::shared_ptr<Session> session_;
  v1::ActorInfo info_;
  Target target_;
  bool owned_;
  std::shared_ptr<ActorFeederPool::Entry> pooled_;
};

}  // namespace daglane::client
