// The thread that keeps a process's sockets moving while the thread that owns them computes.
//
// The owner does all that it can itself, since handing a small value to another thread would double
// its latency. The progress thread sends what did not fit the socket, and receives what nobody is
// looking for.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <thread>
#include <vector>

#include "transport/ipc/waiter.h"

namespace daglane::tcp {

class SocketTask {
 public:
  // When the progress thread is to come back, besides after any ring of its doorbell.
  struct Next {
    // For poll, on the socket.
    int16_t events = 0;
    bool within_a_millisecond = false;
  };

  virtual ~SocketTask() = default;

  virtual int socket() const = 0;

  // Does what can be done without waiting.
  virtual Next MakeProgress() = 0;
};

// The ends of channels share one, which stops with the last of them.
class ProgressThread {
 public:
  explicit ProgressThread(std::shared_ptr<Doorbell> doorbell) : doorbell_(std::move(doorbell)) {}
  ~ProgressThread();

  const std::shared_ptr<Doorbell>& doorbell() const { return doorbell_; }

  // All tasks come before Start.
  void Add(std::shared_ptr<SocketTask> task) { tasks_.push_back(std::move(task)); }
  absl::Status Start();

 private:
  void Run(const DoorbellWatch& watch) const;

  const std::shared_ptr<Doorbell> doorbell_;
  std::vector<std::shared_ptr<SocketTask>> tasks_;
  std::atomic<bool> stopping_ = false;
  std::jthread thread_;
};

}  // namespace daglane::tcp
