// The order in which one client submits calls and executions, and the tickets that pass it on to
// the actors. See transport/ticket.h for those. Of two submissions that reach the same actor:
//
//   an execution waits for an earlier call
//   a call, or an execution under `order: client`, waits for an earlier execution under that order
//   so does an execution of a graph with communicators, since it may block an actor that the
//     earlier one needs, while its peer waits for a call that waits for the earlier one
//   an execution waits for an earlier one if the actor has a rank in both graphs, since ranks wait
//     for each other, and so must all take such executions in the same order
//   otherwise the earlier goes first if both are ready, unless the later is of a published graph.
//     Several clients could make two such graphs yield to each other.
//
// A daemon has an order too, for the graphs that it feeds. It keeps only the rule for ranks.
//
// A ticket makes an actor wait, and so it holds up every later execution of the same graph. In a
// graph that a daemon feeds, those may be other clients', or come in another order than that of
// submission. So what would wait in such a graph, or for it, waits at a Gate in the client instead.
// There are two exceptions, in which an execution waits only for calls that are on their way:
//
//   The graph is the client's own, and no actor of it may restart. Otherwise the execution could
//     outlast a restart in the daemon's queue, and the new worker would not know of the calls.
//   The calls are overdue, and may be waiting for what the execution does on another actor. They
//     are overdue if they have all left the client and the gate has waited for kGatePatience, or
//     if none of their bytes has left for kBlockedCallPatience.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/base/deadline.h"
#include "daglane/v1/graph.pb.h"
#include "transport/ticket.h"

namespace daglane::client {

inline constexpr std::chrono::milliseconds kGatePatience(500);
// It is long enough to tell a slow link from a worker that is not reading.
inline constexpr std::chrono::seconds kBlockedCallPatience(5);

// The work that must have finished, or be overdue, before a submission may leave the client.
class Gate {
 public:
  // How many of a source's submissions are in each state.
  struct Progress {
    std::atomic<uint64_t> finished = 0;
    std::atomic<uint64_t> overdue = 0;
    // Only ReleaseOverdue uses these: the last Outflow::written that it saw, and since when.
    uint64_t written = 0;
    Deadline written_since;
  };

  void Require(std::shared_ptr<const Progress> progress, Precedent precedent) {
    needs_.push_back({std::move(progress), precedent});
  }

  bool is_empty() const { return needs_.empty(); }
  bool is_open() const {
    return std::ranges::all_of(needs_, [](const Need& need) {
      return need.has_finished() || need.progress->overdue >= need.precedent.count;
    });
  }

  // Requires is_open(). Adds the work that has yet to finish, so that the actors wait for it.
  void AddOverdue(Ticket& ticket) const {
    for (const Need& need : needs_) {
      if (!need.has_finished()) ticket.precedents.push_back(need.precedent);
    }
  }

 private:
  struct Need {
    bool has_finished() const { return progress->finished >= precedent.count; }

    std::shared_ptr<const Progress> progress;
    Precedent precedent;
  };

  std::vector<Need> needs_;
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

  // How far the calls to one actor have got on their way out of the client.
  struct Outflow {
    // All of them have reached the worker's connection.
    bool is_delivered = false;
    // It grows whenever some of their bytes do.
    uint64_t written = 0;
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
      // For kChannels: the number by which the workers know this wiring.
      uint32_t deployment = 0;
      // The names by which the daemons know its actors, in the order of its plan.
      std::vector<std::string> actors;
      v1::GraphOptions::Order order{};
      bool has_ranks = false;
      // Its executions may overtake each other.
      bool is_serving = false;
      // For kDaemon: one of its actors may be restarted.
      bool may_restart = false;
      bool has_replicas = false;
      // That of the actor that is called, or of a graph that a daemon feeds.
      uint32_t instance = 0;

      // Any thread may call these four, even after the source has gone. Each may be null.

      // A gate has begun to wait for this source. It must take no lock.
      std::function<void()> on_awaited;
      // One of this source's gates may have opened.
      std::function<void()> on_released;
      // Calls that a ticket lists have failed, and may never have reached the actor. It must send
      // the actor a fence with this ticket.
      std::function<void(const Ticket&)> on_lost;
      // For kCalls.
      std::function<Outflow()> outflow;
    };

    Source(std::shared_ptr<SubmissionOrder> order, Options options);
    Source(const Source&) = delete;
    Source& operator=(const Source&) = delete;
    ~Source();

    uint64_t id() const { return id_; }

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
    void NoteIdle(uint64_t total) { progress_->finished.store(total, std::memory_order_relaxed); }

    // Whether a gate waits for this source, which must then collect its results unasked.
    bool is_awaited() const { return is_awaited_; }

   private:
    struct Waiter {
      uint64_t count;
      Deadline since;
      std::function<void()> on_released;
    };

    struct GatedCall {
      uint64_t number;
      Gate gate;
    };

    bool is_strict() const { return options_.order == v1::GraphOptions::ORDER_CLIENT; }
    // Whether actors wait for its executions. They may do so even after the outputs have come.
    bool is_binding() const { return is_strict() || options_.has_ranks; }
    bool is_fed_by_daemon() const { return options_.route >= Route::kDaemon; }
    bool is_idle() const { return progress_->finished >= submitted_; }

    // These require the order's mutex.
    void Enlist();
    void FollowGraph(Source& earlier, Turn& turn) const;
    void FollowCalls(Source& earlier, bool at_gate, Turn& turn) const;
    void AwaitAtGate(Source& earlier, Precedent precedent, Gate& gate) const;
    // How many of its first calls have passed their own gates.
    uint64_t CountReleased();
    // The position of the one actor that both have, kEveryActor for several, or nothing for none.
    std::optional<int32_t> SharedActor(const Source& other) const;

    const std::shared_ptr<SubmissionOrder> order_;
    const Options options_;
    const uint64_t id_;
    absl::flat_hash_map<std::string_view, int32_t> positions_;
    std::atomic<uint64_t> submitted_ = 0;
    const std::shared_ptr<Gate::Progress> progress_ = std::make_shared<Gate::Progress>();
    std::atomic<bool> is_awaited_ = false;

    // The order's mutex guards these.
    bool is_listed_ = false;
    // Its ranks have had their turn to join, and so take turns with other graphs' ranks.
    bool has_joined_ = false;
    // The highest of its numbers that any ticket lists.
    uint64_t promised_ = 0;
    // The highest for which it has asked for a fence.
    uint64_t fenced_ = 0;
    std::vector<Waiter> waiters_;
    std::deque<GatedCall> gated_calls_;

    friend class SubmissionOrder;
  };

  // `on_gated` is called when a gate begins to wait for calls. It must take no lock, and have
  // ReleaseOverdue called now and then, until that returns false.
  explicit SubmissionOrder(std::function<void()> on_gated = nullptr)
      : on_gated_(std::move(on_gated)) {}

  // Opens the gates whose calls are overdue at that time, and says whether to call it again.
  bool ReleaseOverdue(Deadline now);

  // Fails if the client cannot keep a new graph in order with those that it has.
  absl::Status CheckCompatible(const Source::Options& graph, std::string_view subject);

 private:
  const std::function<void()> on_gated_;
  std::mutex mutex_;
  bool expects_release_ = false;
  // Both leave out the sources that were last seen to have nothing that a later submission must
  // follow.
  std::vector<Source*> graphs_;
  std::vector<Source*> calls_;
  std::atomic<const Source*> latest_ = nullptr;
};

}  // namespace daglane::client
