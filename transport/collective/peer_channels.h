// How the ranks of a group talk. Each posts to a node, and every other rank there takes the
// message. So a message is written once for each node, and each reader touches only the part that
// it needs.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <span>
#include <vector>

#include "transport/channel.h"
#include "transport/ipc/waiter.h"

namespace daglane::group {

// For the actor's thread, except where it says otherwise. A call that fails breaks it for good.
class PeerChannels {
 public:
  // `nodes` has each rank's, numbered from 0.
  PeerChannels(int rank, std::vector<int> nodes, Waiter& waiter);

  // Call once, before any other use. `writers` is by node and `readers` by rank, with null where
  // there is no other rank. They must outlive that use.
  void Connect(std::vector<ChannelWriter*> writers, std::vector<ChannelReader*> readers) {
    writers_ = std::move(writers);
    readers_ = std::move(readers);
  }

  // Has `wait` do the waiting from now on. It gets the rank that is awaited, or kAnyReader while a
  // channel is full, and returns once `ready` is true or it has called Break.
  static constexpr int kAnyReader = -1;
  using Wait = std::function<void(absl::FunctionRef<bool()> ready, int rank)>;
  void WaitWith(Wait wait) { wait_ = std::move(wait); }

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(nodes_.size()); }
  int num_nodes() const { return static_cast<int>(ranks_on_.size()); }
  int node() const { return nodes_[rank_]; }
  int NodeOf(int rank) const { return nodes_[rank]; }
  std::span<const int> RanksOn(int node) const { return ranks_on_[node]; }
  // A rank's position among those on its node.
  int LocalRankOf(int rank) const { return local_ranks_[rank]; }

  // Whether the calls below would not have to wait.
  bool CanPostToAll() const;
  bool CanPost(int node) const { return writers_[node]->Writable(); }
  bool CanTake(int rank) const { return readers_[rank]->Readable(); }

  // A message to fill, which lies in the channel to that node if it can.
  absl::StatusOr<Tensor> Blank(int node, size_t bytes);
  absl::Status Post(int node, Value message);
  absl::Status PostToAll(Value message);
  absl::StatusOr<Value> Take(int rank);
  // For a message from Blank, of that size.
  absl::StatusOr<Value> Take(int rank, size_t bytes);

  // Any thread may call these. Break ends every wait, and returns the first such cause.
  absl::Status Break(const absl::Status& cause);
  absl::Status status() const;
  bool is_broken() const { return broken_; }

 private:
  template <class Ready>
  absl::Status Await(const Ready& ready, int rank);

  const int rank_;
  const std::vector<int> nodes_;
  std::vector<std::vector<int>> ranks_on_;
  std::vector<int> local_ranks_;
  Waiter& waiter_;
  Wait wait_;
  std::vector<ChannelWriter*> writers_;
  std::vector<ChannelReader*> readers_;

  std::atomic<bool> broken_ = false;
  mutable std::mutex mutex_;
  absl::Status cause_;
};

inline std::byte* BytesOf(const Value& tensor) {
  return static_cast<std::byte*>(tensor.raw().data);
}

}  // namespace daglane::group
