#include "transport/collective/algorithms.h"

#include <algorithm>
#include <new>

#include "transport/collective/op_header.h"

namespace daglane::group {

absl::Status RunAgreed(PeerChannels& peer_channels, std::span<const Value> headers,
                       const Collective& collective, const Tensor& in, const Tensor& out) try {
  if (in.num_bytes() == 0) return absl::OkStatus();
  absl::InlinedVector<std::byte*, 16> inputs;
  for (const Value& header : headers) inputs.push_back(OpHeader(header).elements());
  if (std::ranges::count(inputs, nullptr) != 0)
    return collective.reduces() ? Reduce(peer_channels, collective, in, out)
                                : Move(peer_channels, collective, in, out);
  RunOnInputs(collective, peer_channels.rank(), inputs, in, out);
  return absl::OkStatus();
} catch (const std::bad_alloc&) {
  return peer_channels.Break(absl::ResourceExhaustedError("out of memory"));
}

}  // namespace daglane::group
