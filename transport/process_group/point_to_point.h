// The sends and receives of one rank of a process group.
//
// Each pair of ranks has a channel in each direction. A message is an OpHeader, whose root is the
// tag, followed by the tensor in pieces unless that is enclosed. A send is finished once it is all
// in the channel. A rank reads a channel only while a receive could be matched from it, and keeps
// the messages with other tags that it meets on the way.
//
// A thread that waits for a transfer moves all of them. A background thread takes over if they are
// left alone for a millisecond, since the other rank may be waiting for one.
#pragma once

#include <condition_variable>
#include <deque>
#include <list>
#include <memory>
#include <mutex>
#include <thread>

#include "transport/process_group/rank_context.h"

namespace daglane::group {

// Thread-safe.
class PointToPoint {
 public:
  static constexpr int kAnySource = -1;

  struct Request {
    bool is_send;
    int peer;
    int tag;
    // It is contiguous and in host memory, and must stay until the transfer has an outcome.
    Tensor tensor;
    ExecutionId execution;
  };

  // Only this class uses the members.
  struct Transfer {
    Request request;
    Turn turn;
    // For a send: how much of the tensor has been written, once the header has.
    std::optional<size_t> sent;
    std::optional<absl::Status> outcome;
  };
  using TransferPtr = std::shared_ptr<Transfer>;

  PointToPoint(RankContext& context, Lane& lane);
  ~PointToPoint();

  absl::StatusOr<TransferPtr> Start(Request request);

  // Returns the rank at the other end, or nothing if that many seconds pass first. If they are the
  // group's timeout, their passing ends the group.
  std::optional<absl::StatusOr<int>> Wait(const Transfer& transfer, double seconds,
                                          bool is_timeout);

 private:
  // A message whose header has come.
  struct Arrival {
    int source;
    Value header;
    // The receive's own tensor, if there was one by then.
    Tensor place;
    size_t filled = 0;
    TransferPtr receive;
  };

  struct Peer {
    std::deque<TransferPtr> sends;
    // The message that the next piece belongs to, if any.
    Arrival* arriving = nullptr;
    uint64_t num_arrived = 0;
  };

  using Lock = std::unique_lock<std::mutex>;

  // The rest require the lock.

  // Does what can be done without waiting, and says whether there was any such thing.
  bool Progress();
  absl::StatusOr<bool> Write(int peer);
  absl::StatusOr<bool> Read(int peer);
  absl::Status BeginArrival(int source, Value header);
  absl::Status Deliver();
  absl::Status CheckUnfinished();
  void End(const TransferPtr& transfer, absl::Status outcome);
  // The first receive that wants such a message and has none yet.
  TransferPtr TakeReceive(int source, int tag);
  std::string Describe(const Transfer& transfer) const;

  // Moves the transfers, or lets the thread do so that already is, until `is_done` or `until`.
  bool Drive(Lock& lock, absl::FunctionRef<bool()> is_done, Deadline until);
  void DriveInBackground();

  RankContext& context_;
  Waiter& waiter_;
  PeerChannels& channels_;

  std::mutex mutex_;
  std::condition_variable started_;
  std::condition_variable ended_;
  std::vector<Peer> peers_;
  std::list<TransferPtr> unfinished_;
  // The receives that no message has been matched with, and the undelivered messages, oldest first.
  std::list<TransferPtr> unmatched_;
  std::list<Arrival> arrivals_;
  // A thread is using the waiter.
  bool is_driven_ = false;
  bool is_closing_ = false;
  std::jthread background_;
};

}  // namespace daglane::group
