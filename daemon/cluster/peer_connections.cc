#include "daemon/cluster/peer_connections.h"

#include <iostream>
#include <set>

#include "core/base/status.h"

namespace daglane::daemon {

std::vector<Member> PeerConnections::Members() {
  if (alone()) return {};
  absl::StatusOr<std::vector<Member>> listed = options_.discovery();
  const std::scoped_lock lock(mutex_);
  if (std::exchange(last_reading_, listed.status()) != listed.status() && !listed.ok())
    std::cerr << absl::StrCat(
        "daglaned: keeping the peers that it knew: ", listed.status().message(), "\n");
  if (!listed.ok()) return members_;
  members_ = *std::move(listed);
  std::erase_if(members_, [&](const Member& member) { return member.name == own_name_; });
  std::set<std::string_view> addresses;
  for (const Member& member : members_) addresses.insert(member.address);
  std::erase_if(known_, [&](const auto& entry) { return !addresses.contains(entry.first); });
  return members_;
}

absl::StatusOr<client::Connection> PeerConnections::Connect(const Member& member) {
  ASSIGN_OR_RETURN(client::Address address, client::Address::Parse(member.address));
  const std::scoped_lock lock(mutex_);
  std::optional<client::Connection>& connection = known_[member.address].connection;
  if (!connection || connection->is_backing_off()) {
    connection = client::Connection(std::move(address), {.credentials = options_.credentials,
                                                         .timeout = options_.timeout,
                                                         .tls_name = member.tls_name,
                                                         .is_peer = true});
  }
  return *connection;
}

std::string PeerConnections::LastName(const std::string& address) const {
  const std::scoped_lock lock(mutex_);
  const auto found = known_.find(address);
  return found == known_.end() ? "" : found->second.name;
}

void PeerConnections::Remember(const std::string& address, std::string name) {
  const std::scoped_lock lock(mutex_);
  known_[address].name = std::move(name);
  known_[address].silence = absl::OkStatus();
}

absl::Status PeerConnections::Silence(const std::string& address) const {
  const std::scoped_lock lock(mutex_);
  const auto found = known_.find(address);
  const bool recent =
      found != known_.end() && std::chrono::steady_clock::now() < found->second.silent_until;
  return recent ? found->second.silence : absl::OkStatus();
}

void PeerConnections::NoteSilence(const std::string& address, absl::Status why) {
  const std::scoped_lock lock(mutex_);
  known_[address].silence = std::move(why);
  known_[address].silent_until = std::chrono::steady_clock::now() + std::chrono::seconds(1);
}

}  // namespace daglane::daemon
