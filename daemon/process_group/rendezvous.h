// Where the nodes of one process group meet. It does no I/O.
//
// It collects the ranks, gives every node the plan, and has them connect once all are ready to.
// After that it passes each node's news to all of them, until one ends the group or every rank has
// left. GroupMessage in control.proto has the messages.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "daglane/internal/control.pb.h"

namespace daglane::daemon {

class Rendezvous {
 public:
  // It must not call the rendezvous in turn.
  using Listener = std::function<void(const internal::GroupMessage&)>;

  // One node's tie to a rendezvous. Destroying it ends the group, if that is still going.
  class Link {
   public:
    Link(std::shared_ptr<Rendezvous> rendezvous, std::string node, Listener listener);
    Link(const Link&) = delete;
    Link& operator=(const Link&) = delete;
    ~Link();

    void Send(const internal::GroupMessage& message) const { rendezvous_->Receive(message); }

   private:
    friend class Rendezvous;

    const std::shared_ptr<Rendezvous> rendezvous_;
    const std::string node_;
    const Listener listener_;
  };

  // `plan` lacks only its ranks.
  explicit Rendezvous(internal::GroupMessage::Plan plan) : plan_(std::move(plan)) {}

  bool has_every_rank() const { return plan_.ranks_size() != 0; }

 private:
  void Receive(const internal::GroupMessage& message);
  void Admit(const internal::GroupMessage::Join& join);
  void End(std::string_view cause);
  void Broadcast(const internal::GroupMessage& message) const;

  internal::GroupMessage::Plan plan_;
  std::vector<const Link*> links_;
  // By rank.
  std::map<int, internal::GroupMessage::Join> joined_;
  size_t num_ready_ = 0;
  int num_left_ = 0;
  std::optional<internal::GroupMessage> end_;
};

// "rank 1 (actor 'b', node n)".
std::string NameOf(const internal::GroupMessage::Join& join);

}  // namespace daglane::daemon
