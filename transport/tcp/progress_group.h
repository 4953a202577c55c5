// Keeps a process's sockets moving while the threads that own them compute. One progress thread
// does that for all of the process's graphs.
//
// The owner does all that it can itself, since handing a small value to another thread would double
// its latency. The progress thread sends what did not fit the socket, and receives what nobody is
// looking for.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "transport/ipc/waiter.h"

namespace daglane::tcp {

class SocketTask {
 public:
  // When the progress thread is to come back, besides after any ring of its doorbell.
  struct Next {
    // POLLIN or POLLOUT, on the socket.
    int16_t events = 0;
    bool within_a_millisecond = false;
  };

  virtual ~SocketTask() = default;

  virtual int socket() const = 0;

  // Does what can be done without waiting.
  virtual Next MakeProgress() = 0;
};

// The sockets of one graph, which share a doorbell. The ends of its channels share the group.
class ProgressGroup {
 public:
  explicit ProgressGroup(std::shared_ptr<Doorbell> doorbell) : doorbell_(std::move(doorbell)) {}
  // Returns once the progress thread has left the group's tasks for good.
  ~ProgressGroup();

  const std::shared_ptr<Doorbell>& doorbell() const { return doorbell_; }

  // All tasks come before Start.
  void Add(std::shared_ptr<SocketTask> task) { tasks_.push_back({std::move(task)}); }
  // Starts the progress thread too, unless another group has.
  absl::Status Start();

 private:
  class Thread;

  struct Entry {
    std::shared_ptr<SocketTask> task;
    SocketTask::Next next;
    bool is_ready = false;
  };

  // Runs the tasks that are ready, and says whether one wants to be run again within a millisecond.
  bool MakeProgress();
  void Rearm(size_t index, int16_t events_before) const;

  const std::shared_ptr<Doorbell> doorbell_;
  std::vector<Entry> tasks_;
  // Its epoll descriptor watches the sockets too.
  std::optional<DoorbellWatch> watch_;
  std::shared_ptr<Thread> thread_;
};

}  // namespace daglane::tcp
