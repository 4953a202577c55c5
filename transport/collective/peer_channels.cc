#include "transport/collective/peer_channels.h"

#include <algorithm>

#include "core/base/status.h"
#include "core/value/error_value.h"

namespace daglane::group {

PeerChannels::PeerChannels(int rank, std::vector<int> nodes, Waiter& waiter)
    : rank_(rank),
      nodes_(std::move(nodes)),
      ranks_on_(std::ranges::max(nodes_) + 1),
      waiter_(waiter) {
  for (int each = 0; each < size(); ++each) {
    local_ranks_.push_back(static_cast<int>(ranks_on_[nodes_[each]].size()));
    ranks_on_[nodes_[each]].push_back(each);
  }
}

template <class Ready>
absl::Status PeerChannels::Await(const Ready& ready, int rank) {
  auto is_over = [&] { return ready() || broken_; };
  if (wait_ == nullptr) {
    waiter_.Wait(is_over);
  } else if (!is_over()) {
    wait_(is_over, rank);
  }
  return status();
}

bool PeerChannels::CanPostToAll() const {
  return std::ranges::all_of(
      writers_, [](ChannelWriter* writer) { return writer == nullptr || writer->Writable(); });
}

absl::StatusOr<Tensor> PeerChannels::Blank(int node, size_t bytes) {
  Value blank = BorrowOrAllocate(writers_[node], DType::kUInt8, {static_cast<int64_t>(bytes)});
  if (IsError(blank)) return Break(ToStatus(blank));
  return std::move(blank).AsTensor();
}

absl::Status PeerChannels::Post(int node, Value message) {
  ChannelWriter* writer = writers_[node];
  if (writer == nullptr) return absl::OkStatus();
  RETURN_IF_ERROR(Await([&] { return writer->Writable(); }, kAnyReader));
  const absl::Status written = writer->Write(std::move(message));
  return written.ok() ? written : Break(written);
}

absl::Status PeerChannels::PostToAll(Value message) {
  // This node comes last, so that a borrowed message is given up rather than shared.
  for (int step = 1; step < num_nodes(); ++step)
    RETURN_IF_ERROR(Post((node() + step) % num_nodes(), message));
  return Post(node(), std::move(message));
}

absl::StatusOr<Value> PeerChannels::Take(int rank) {
  RETURN_IF_ERROR(Await([&] { return CanTake(rank); }, rank));
  return readers_[rank]->Read();
}

absl::StatusOr<Value> PeerChannels::Take(int rank, size_t bytes) {
  absl::StatusOr<Value> message = Take(rank);
  if (!message.ok() || (message->is_tensor() && message->raw().word == bytes)) return message;
  return Break(IsError(*message) ? ToStatus(*message)
                                 : absl::InternalError("the ranks are out of step"));
}

absl::Status PeerChannels::Break(const absl::Status& cause) {
  const std::scoped_lock lock(mutex_);
  cause_.Update(cause);
  broken_ = true;
  waiter_.doorbell()->Ring();
  return cause_;
}

absl::Status PeerChannels::status() const {
  if (!broken_) return absl::OkStatus();
  const std::scoped_lock lock(mutex_);
  return cause_;
}

}  // namespace daglane::group
