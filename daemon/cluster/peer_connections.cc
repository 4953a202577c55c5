#include "daemon/cluster/peer_connections.h"

#include <set>

#include "daemon/base/log.h"
#include "daemon/base/threads.h"

namespace daglane::daemon {

Async<std::vector<Member>> PeerConnections::Members() {
  if (alone()) co_return members_;
  // A reading that has begun may have missed a change, so this waits for the one after it.
  const bool is_reading = readings_wanted_ > readings_done_;
  const uint64_t wanted = readings_wanted_ = readings_done_ + (is_reading ? 2 : 1);
  if (!is_reading) scope_.Spawn(ReadWhileWanted());
  co_await was_read_.Until([&] { return readings_done_ >= wanted; });
  co_return members_;
}

Async<> PeerConnections::ReadWhileWanted() {
  while (readings_done_ < readings_wanted_) {
    UpdateMembers(co_await CatchExceptions(pool_.Run(options_.discovery)));
    ++readings_done_;
    was_read_.NotifyAll();
  }
}

void PeerConnections::UpdateMembers(absl::StatusOr<std::vector<Member>> listed) {
  if (std::exchange(last_reading_, listed.status()) != listed.status() && !listed.ok()) {
    Log(LogLevel::kWarning, "cannot list the peers, so keeping the peers that it knew",
        {{"cause", listed.status().message()}});
  }
  if (!listed.ok()) return;
  members_ = *std::move(listed);
  std::erase_if(members_, [&](const Member& member) { return member.name == own_name_; });
  std::set<std::string_view> addresses;
  for (const Member& member : members_) addresses.insert(member.address);
  std::erase_if(known_, [&](const auto& entry) { return !addresses.contains(entry.first); });
}

absl::StatusOr<client::Connection> PeerConnections::Connect(const Member& member) {
  ASSIGN_OR_RETURN(client::Address address, client::Address::Parse(member.address));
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
  const auto found = known_.find(address);
  return found == known_.end() ? "" : found->second.name;
}

void PeerConnections::NoteAnswer(const std::string& address, std::string name) {
  Known& known = known_[address];
  if (!std::exchange(known.failure, absl::OkStatus()).ok())
    Log(LogLevel::kInfo, "peer reachable", {{"node", name}, {"address", address}});
  known.name = std::move(name);
}

void PeerConnections::NoteFailure(const std::string& address, absl::Status why, bool was_silent) {
  Known& known = known_[address];
  if (known.failure.ok())
    Log(LogLevel::kWarning, "peer unreachable", {{"address", address}, {"cause", why.message()}});
  known.failure = std::move(why);
  known.silent_until = was_silent ? Clock::now() + std::chrono::seconds(1) : Deadline();
}

absl::Status PeerConnections::Silence(const std::string& address) const {
  const auto found = known_.find(address);
  const bool is_recent = found != known_.end() && Clock::now() < found->second.silent_until;
  return is_recent ? found->second.failure : absl::OkStatus();
}

}  // namespace daglane::daemon
