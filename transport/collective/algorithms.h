// Collectives in host memory.
//
// Each requires that the ranks have agreed on the collective, and that both tensors are contiguous,
// of the right types, and not empty. They may be the same tensor for all_reduce and broadcast.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "core/ops/collective_spec.h"
#include "transport/collective/peer_channels.h"

namespace daglane::group {

// Chooses one of the next three. `headers` has each rank's OpHeader. The tensors may be empty.
absl::Status RunAgreed(PeerChannels& peer_channels, std::span<const Value> headers,
                       const Collective& collective, const Tensor& in, const Tensor& out);

// For when every rank's elements are at hand already.
void RunOnInputs(const Collective& collective, int rank, std::span<std::byte* const> inputs,
                 const Tensor& in, const Tensor& out);

// For one that only moves bytes. What a node's ranks need of an input crosses to it once.
absl::Status Move(PeerChannels& peer_channels, const Collective& collective, const Tensor& in,
                  const Tensor& out);

// Each rank owns one share of the result. Every node first reduces its own ranks' parts of that
// share, and sends that to the owner, who for all_reduce then posts the result to each node. So
// with H nodes and L bytes, a node sends (H-1)/H L each way, which is the least possible.
absl::Status Reduce(PeerChannels& peer_channels, const Collective& collective, const Tensor& in,
                    const Tensor& out);

// Sends each rank a tensor of its own size. `bytes` says how much each rank sends to each, and the
// other two lists are by the rank at the other end. If `is_shared`, a rank sends all the same
// tensor.
struct Exchange {
  std::vector<std::span<const int64_t>> bytes;
  std::span<const Value> sends;
  std::span<const Value> receives;
  bool is_shared = false;
};
absl::Status RunExchange(PeerChannels& peer_channels, const Exchange& exchange);

// Whether two contiguous tensors have any memory in common.
inline bool Overlap(const Value& a, const Value& b) {
  const std::less<> before;
  return before(BytesOf(a), BytesOf(b) + b.raw().word) &&
         before(BytesOf(b), BytesOf(a) + a.raw().word);
}

// How much of each block goes in one round. On one node a round stays in the cache; between nodes
// it is worth a round trip.
inline size_t PieceBytes(const PeerChannels& peer_channels) {
  const size_t round = peer_channels.num_nodes() == 1 ? 512 << 10 : 4 << 20;
  return std::max<size_t>(round / peer_channels.size() / 64 * 64, 32 << 10);
}

}  // namespace daglane::group
