#include "daemon/process_group/rendezvous.h"

#include <ranges>

#include "absl/strings/str_cat.h"
#include "core/base/limits.h"
#include "core/base/text.h"

namespace daglane::daemon {

Rendezvous::Link::Link(std::shared_ptr<Rendezvous> rendezvous, std::string node, Listener listener)
    : rendezvous_(std::move(rendezvous)), node_(std::move(node)), listener_(std::move(listener)) {
  rendezvous_->links_.push_back(this);
  if (rendezvous_->end_) listener_(*rendezvous_->end_);
}

Rendezvous::Link::~Link() {
  std::erase(rendezvous_->links_, this);
  for (const internal::GroupMessage::Join& join : std::views::values(rendezvous_->joined_)) {
    if (join.node() == node_) rendezvous_->End(NameOf(join) + " has been lost with its node");
  }
}

void Rendezvous::Receive(const internal::GroupMessage& message) {
  if (end_) return;
  if (message.has_join()) return Admit(message.join());
  if (message.has_end()) return End(message.end());
  if (message.has_raise() || ++num_ready_ == links_.size()) Broadcast(message);
  if (message.raise().has_left() && ++num_left_ == plan_.ranks_size()) End("it has been destroyed");
}

void Rendezvous::Admit(const internal::GroupMessage::Join& join) {
  if (join.size() > kMaxGroupSize || join.rank() < 0 || join.rank() >= join.size()) {
    return End(absl::StrCat(NameOf(join), " gives its size as ", join.size(),
                            ", but a size must be above the rank, and at most ", kMaxGroupSize));
  }
  const auto [held, is_new] = joined_.emplace(join.rank(), join);
  if (!is_new)
    return End(absl::StrCat(NameOf(join), " has the same rank as ", NameOf(held->second)));
  for (const internal::GroupMessage::Join& other : std::views::values(joined_)) {
    if (other.size() == join.size()) continue;
    return End(absl::StrCat(NameOf(join), " gives its size as ", join.size(), ", but ",
                            NameOf(other), " gives ", other.size()));
  }
  if (std::ssize(joined_) < join.size()) return;
  for (const internal::GroupMessage::Join& each : std::views::values(joined_))
    *plan_.add_ranks() = each;
  internal::GroupMessage message;
  *message.mutable_plan() = plan_;
  Broadcast(message);
}

void Rendezvous::End(std::string_view cause) {
  if (end_) return;
  end_.emplace().set_end(cause);
  Broadcast(*end_);
}

void Rendezvous::Broadcast(const internal::GroupMessage& message) const {
  for (const Link* link : links_) link->listener_(message);
}

std::string NameOf(const internal::GroupMessage::Join& join) {
  return absl::StrCat("rank ", join.rank(), " (actor ", Quote(join.actor()), ", node ",
                      Printable(join.node()), ")");
}

}  // namespace daglane::daemon
