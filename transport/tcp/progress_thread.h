// The thread that keeps a process's sockets moving while the thread that owns them computes.
//
// The owner does all that it can itself, since handing a small value to another thread would double
// its latency. The pump sends what did not fit the socket, and receives what nobody is looking for.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <thread>
#include <vector>

#include "transport/ipc/waiter.h"

namespace daglane::tcp {

class Chore {
 public:
  // When the pump is to come back, besides after any ring of its doorbell.
  struct Next {
    // For poll, on the socket.
    int16_t events = 0;
    bool within_a_millisecond = false;
  };

  virtual ~Chore() = default;

  virtual int socket() const = 0;

  // Does what can be done without waiting.
  virtual Next Tend() = 0;
};

// The ends of channels share one, which stops with the last of them.
class Pump {
 public:
  explicit Pump(std::shared_ptr<Doorbell> doorbell) : doorbell_(std::move(doorbell)) {}
  ~Pump();

  const std::shared_ptr<Doorbell>& doorbell() const { return doorbell_; }

  // All chores come before Start.
  void Add(std::shared_ptr<Chore> chore) { chores_.push_back(std::move(chore)); }
  absl::Status Start();

 private:
  void Run(const DoorbellWatch& watch) const;

  const std::shared_ptr<Doorbell> doorbell_;
  std::vector<std::shared_ptr<Chore>> chores_;
  std::atomic<bool> stopping_ = false;
  std::jthread thread_;
};

}  // namespace daglane::tcp
