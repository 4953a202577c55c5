// The port on which other daemons make the connections of tcp channels.
#pragma once

#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <set>
#include <thread>

#include "core/base/cancellation.h"
#include "daemon/data/handshake.h"
#include "daemon/data/sockets.h"
#include "transport/ipc/control_socket.h"
#include "transport/ipc/waiter.h"

namespace daglane::daemon {

// Thread-safe. One thread greets every caller and waits for none. It drops one that proves nothing
// within `patience`, and the oldest if there are too many.
class DataListener {
 public:
  // While one exists, the port takes those connections, each once.
  class Expectation {
   public:
    Expectation(DataListener& port, uint32_t deployment, std::string secret,
                std::set<ConnectionId> wanted);
    Expectation(const Expectation&) = delete;
    Expectation& operator=(const Expectation&) = delete;
    ~Expectation();

    // Waits for all of them.
    absl::StatusOr<DataConnections> Await(const Cancelled& cancelled);

   private:
    friend class DataListener;

    DataListener& port_;
    const uint32_t deployment_;
    const std::string secret_;
    std::set<ConnectionId> wanted_;
    DataConnections arrived_;
  };

  static absl::StatusOr<std::unique_ptr<DataListener>> Open(client::Address address,
                                                            Clock::duration patience);
  ~DataListener() { stop_.first.Shutdown(); }

  uint16_t port() const { return port_; }

 private:
  struct Caller {
    UniqueFd socket;
    Deadline deadline;
    Challenge challenge;
    Claim claim{};
    size_t received = 0;
  };

  DataListener(uint16_t port, Clock::duration patience, std::vector<UniqueFd> listeners,
               std::pair<ControlSocket, ControlSocket> stop)
      : port_(port),
        patience_(patience),
        listeners_(std::move(listeners)),
        stop_(std::move(stop)),
        thread_(&DataListener::Run, this) {}

  void Run();
  void Greet(int listener);
  // False once there is no more to hear from it.
  bool Hear(Caller& caller);
  void Admit(Caller& caller);

  const uint16_t port_;
  const Clock::duration patience_;
  const std::vector<UniqueFd> listeners_;
  const std::pair<ControlSocket, ControlSocket> stop_;
  // Oldest first.
  std::list<Caller> callers_;

  // Also guards what changes in an Expectation.
  std::mutex mutex_;
  std::condition_variable admitted_;
  std::map<uint32_t, Expectation*> expectations_;

  std::jthread thread_;
};

}  // namespace daglane::daemon
