// The port on which other daemons make the connections of tcp channels.
#pragma once

#include <list>
#include <memory>
#include <set>

#include "daemon/data/handshake.h"
#include "daemon/data/sockets.h"

namespace daglane::daemon {

// It belongs to the control loop. It drops a caller that proves nothing within `patience`, and the
// oldest one if there are too many.
class DataListener {
 public:
  // While one exists, the listener takes those connections, each once.
  class Expectation {
   public:
    Expectation(DataListener& listener, uint32_t deployment, std::string secret,
                std::set<ConnectionId> wanted);
    Expectation(const Expectation&) = delete;
    Expectation& operator=(const Expectation&) = delete;
    ~Expectation();

    // Waits for all of them.
    Async<DataConnections> Await();

   private:
    friend class DataListener;

    DataListener& listener_;
    const uint32_t deployment_;
    const std::string secret_;
    std::set<ConnectionId> wanted_;
    DataConnections arrived_;
    AsyncCondition admitted_;
  };

  static absl::StatusOr<std::unique_ptr<DataListener>> Open(client::Address address,
                                                            Clock::duration patience);

  uint16_t port() const { return port_; }

 private:
  DataListener(uint16_t port, Clock::duration patience) : port_(port), patience_(patience) {}

  Async<> AcceptCallers(UniqueFd listener);
  Async<> Authenticate(UniqueFd socket);
  void Admit(UniqueFd socket, const Challenge& challenge, const Claim& claim);

  const uint16_t port_;
  const Clock::duration patience_;
  std::map<uint32_t, Expectation*> expectations_;
  // The sockets of the callers that have yet to prove anything, by order of arrival.
  std::map<uint64_t, int> unproven_;
  uint64_t num_callers_ = 0;
  AsyncScope scope_;
};

}  // namespace daglane::daemon
