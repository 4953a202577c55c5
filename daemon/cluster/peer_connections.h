// This daemon's connections to the others.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "client/rpc/connection.h"
#include "core/async/thread_pool.h"
#include "core/base/crypto.h"
#include "daemon/cluster/discovery.h"

namespace daglane::daemon {

// It belongs to the control loop, and says nothing to a peer that no call concerns.
class PeerConnections {
 public:
  struct Options {
    // Null for a daemon that is alone.
    Discovery discovery;
    client::Credentials credentials;
    std::chrono::milliseconds timeout = kDefaultPeerTimeout;
  };

  PeerConnections(std::string own_name, Options options, const ThreadPool& pool)
      : own_name_(std::move(own_name)), options_(std::move(options)), pool_(pool) {}

  const std::string& own_name() const { return own_name_; }
  // Different each time that a daemon starts.
  const std::string& own_id() const { return own_id_; }
  bool uses_tls() const { return !options_.credentials.tls_ca.empty(); }
  bool alone() const { return options_.discovery == nullptr; }
  std::chrono::milliseconds timeout() const { return options_.timeout; }

  // If the list cannot be read, this logs that and gives the last one that could.
  Async<std::vector<Member>> Members();

  // One that is ready to try at once, so that a daemon that has restarted need not wait.
  absl::StatusOr<client::Connection> Connect(const Member& member);

  // Why the daemon at an address is taken to be silent, for a moment after it left a query
  // waiting.
  absl::Status Silence(const std::string& address) const;

  // What the daemon at an address last called itself.
  std::string LastName(const std::string& address) const;

  // These record how a query went, and log each change.
  void NoteAnswer(const std::string& address, std::string name);
  void NoteFailure(const std::string& address, absl::Status why, bool was_silent);

 private:
  struct Known {
    std::optional<client::Connection> connection;
    std::string name;
    // Of the latest query.
    absl::Status failure;
    Deadline silent_until;
  };

  // Callers share readings, so that a name server that stalls takes only one thread of the pool.
  Async<> ReadWhileWanted();
  void UpdateMembers(absl::StatusOr<std::vector<Member>> listed);

  const std::string own_name_;
  const std::string own_id_ = RandomId();
  const Options options_;
  const ThreadPool& pool_;

  std::vector<Member> members_;
  absl::Status last_reading_;
  uint64_t readings_wanted_ = 0;
  uint64_t readings_done_ = 0;
  AsyncCondition was_read_;
  // By address.
  std::map<std::string, Known> known_;
  AsyncScope scope_;
};

}  // namespace daglane::daemon
