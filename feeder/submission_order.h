// The order in which one client submits calls and executions, and the tickets that pass it on to
// the actors. See transport/ticket.h for those. Of two submissions that reach the same actor:
//
//   an execution waits for an earlier call
//   a call, or an execution under `order: client`, waits for an earlier execution under that order
//   so does an execution of a graph with communicators, since it may block an actor that the
//     earlier one needs, while its peer waits for a call that waits for the earlier one
//   an execution waits for an earlier one if the actor has a rank in both graphs, since ranks wait
//     for each other, and so must all take such executions in the same order
//   otherwise the earlier goes first if both are ready
//
// A daemon has an order too, for the graphs that it feeds. It keeps only the rule for ranks.
//
// A ticket makes an actor wait, and so it holds up every later execution of the same graph. In a
// graph that a daemon feeds, those may be other clients', or come in another order than that of
// submission. So what would wait in such a graph, or for it, waits at a Gate in the client instead.
// The exception is a client's own graph that waits only for calls which are on their way, unless an
// actor of it may restart. The execution could outlast that in the daemon's queue, and the new
// worker would not know of the calls.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "daglane/v1/graph.pb.h"
#include "transport/ticket.h"

namespace daglane::client {

// The work that must have finished before a submission may leave the client.
class Gate {
 public:
  using Counter = std::shared_ptr<const std::atomic<uint64_t>>;

  void Require(Counter finished, uint64_t count) {
    needs_.emplace_back(std::move(finished), count);
  }
  bool is_open() const {
    return std::ranges::all_of(needs_, [](const auto& need) { return *need.first >= need.second; });
  }

 private:
  std::vector<std::pair<Counter, uint64_t>> needs_;
};

// Thread-safe.
class SubmissionOrder {
 public:
  enum class Route {
    kCalls,
    // A graph that this process feeds through its channels.
    kChannels,
    // The client's own graph, which a daemon feeds.
    kDaemon,
    kPublished,
  };

  struct Turn {
    Ticket ticket;
    Gate gate;
  };

  // One graph, or the calls to one actor. One thread at a time submits, and one at a time finishes.
  class Source {
   public:
    struct Options {
      Route route{};
      // For kChannels.
      uint32_t deployment = 0;
      // The names by which the daemons know its actors, in the order of its plan.
      std::vector<std::string> actors;
      v1::GraphOptions::Order order{};
      bool has_ranks = false;
      // For kDaemon: one of its actors may be restarted.
      bool may_restart = false;

      // Any thread may call these three, even after the source has gone. Each may be null.

      // A gate has begun to wait for this source. It must take no lock.
      std::function<void()> on_awaited;
      // One of this source's gates may have opened.
      std::function<void()> on_released;
      // Calls that a ticket lists have failed, and may never have reached the actor. It must send
      // the actor a fence with this ticket.
      std::function<void(const Ticket&)> on_lost;
    };

    Source(std::shared_ptr<SubmissionOrder> order, Options options);
    Source(const Source&) = delete;
    Source& operator=(const Source&) = delete;
    ~Source();

    Turn Submit();
    // For kChannels, does the work of Submit without a lock if no ticket is needed. That is so when
    // nothing else has been submitted since this graph's last execution.
    bool SubmitWithoutTicket() {
      if (is_binding() || order_->latest_.load(std::memory_order_acquire) != this) return false;
      submitted_.store(submitted_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
      return true;
    }
    // The ticket with which the graph's ranks join their communicators.
    Ticket Join();

    // Notes that the next `count` submissions have their results, and whether the worker may not
    // know of them or of earlier ones.
    void Finish(uint64_t count, bool failed);
    // The same for kChannels, where it is enough to say when the first `total` all have.
    void NoteIdle(uint64_t total) { finished_->store(total, std::memory_order_relaxed); }

    // Whether a gate waits for this source, which must then collect its results unasked.
    bool is_awaited() const { return is_awaited_; }

   private:
    struct Waiter {
      uint64_t count;
      std::function<void()> on_released;
    };

    bool is_strict() const { return options_.order == v1::GraphOptions::ORDER_CLIENT; }
    // Whether actors wait for its executions. They may do so even after the outputs have come.
    bool is_binding() const { return is_strict() || options_.has_ranks; }
    bool is_fed_by_daemon() const { return options_.route >= Route::kDaemon; }
    bool is_idle() const { return *finished_ >= submitted_; }

    // These require the order's mutex.
    // Whether its ranks have had their turn to join, and so take turns with other graphs' ranks.
    bool takes_turns() const { return has_joined_; }
    void Enlist();
    void FollowGraph(Source& earlier, Turn& turn) const;
    void FollowCalls(Source& earlier, bool at_gate, Turn& turn) const;
    void AwaitAtGate(Source& earlier, Gate& gate) const;
    // The position of the one actor that both have, kEveryActor for several, or nothing for none.
    std::optional<int32_t> SharedActor(const Source& other) const;

    const std::shared_ptr<SubmissionOrder> order_;
    const Options options_;
    const uint64_t id_;
    absl::flat_hash_map<std::string_view, int32_t> positions_;
    std::atomic<uint64_t> submitted_ = 0;
    const std::shared_ptr<std::atomic<uint64_t>> finished_ =
        std::make_shared<std::atomic<uint64_t>>(0);
    std::atomic<bool> is_awaited_ = false;

    // The order's mutex guards these.
    bool is_listed_ = false;
    bool has_joined_ = false;
    // The highest of its numbers that any ticket lists.
    uint64_t promised_ = 0;
    // The highest for which it has asked for a fence.
    uint64_t fenced_ = 0;
    std::vector<Waiter> waiters_;

    friend class SubmissionOrder;
  };

  // Fails if the client cannot keep a new graph in order with those that it has.
  absl::Status CheckCompatible(const Source::Options& graph, std::string_view subject);

 private:
  std::mutex mutex_;
  // Both leave out the sources that were last seen to have nothing that a later submission must
  // follow.
  std::vector<Source*> graphs_;
  std::vector<Source*> calls_;
  std::atomic<const Source*> latest_ = nullptr;
};

}  // namespace daglane::client
