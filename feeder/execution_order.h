// One order for the executions of all the graphs that a client, or a daemon, feeds.
//
// Actors in a communicator wait for each other, so if two graphs share such actors, all of them
// must take those graphs' executions in the same order. So each execution starts with a ticket that
// says how many of each other graph's come before it; see worker/program/execution_order.h.
#pragma once

#include <daglane/value.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

namespace daglane::client {

// Thread-safe.
class ExecutionOrder {
 public:
  // One graph's part in it.
  class Member {
   public:
    Member(std::shared_ptr<ExecutionOrder> execution_order, uint32_t deployment);
    Member(const Member&) = delete;
    Member& operator=(const Member&) = delete;
    ~Member();

    // A list of integers, in pairs: a graph, and how many tickets it has taken.
    Value TakeTicket();

   private:
    std::shared_ptr<ExecutionOrder> execution_order_;
    uint32_t deployment_;
    int64_t taken_ = 0;
  };

 private:
  std::mutex mutex_;
  std::vector<const Member*> members_;
};

}  // namespace daglane::client
