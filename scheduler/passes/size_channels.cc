// A channel is as deep as the number of executions in flight, so a writer seldom waits, and its
// slots start large enough for the value if its type is known.
#include <algorithm>

#include "core/base/limits.h"
#include "core/value/proto_codec.h"
#include "core/value/wire_codec.h"
#include "scheduler/ir/plan_queries.h"
#include "scheduler/passes/passes.h"

namespace daglane::scheduler {
namespace {

// Between actors, a channel of large values is made shallower to stay near this size. Two slots are
// enough for its writer and reader to overlap.
constexpr int64_t kChannelBytes = 256 << 20;

// A slot on a GPU costs at least a 2 MiB page of scarce memory.
constexpr int64_t kDeepestOnGpu = 8;

// The client must be able to submit max_inflight executions without waiting. If other graphs may be
// waiting for this one's turn to end, that must not depend on the client's fetching either. In a
// serving graph, a send that waited for room could hold up an execution that is to overtake.
bool NeedsFullDepth(const v1::Plan& plan, const v1::Channel& channel) {
  return channel.writer() == kClient || plan.is_serving() ||
         (!plan.communicators().empty() && std::ranges::count(channel.readers(), kClient) != 0);
}

int64_t SlotBytes(const v1::PlannedValue& value, const v1::GraphOptions& options) {
  if (value.origin() == v1::PlannedValue::ORIGIN_START) return 0;
  const std::optional<size_t> bytes = TypeFromProto(value).Bytes();
  if (!bytes) return options.slot_bytes();
  return static_cast<int64_t>(EncodedTensorSize(value.shape().dims_size(), *bytes));
}

}  // namespace

absl::Status SizeChannels(const ValidatedGraph& /*graph*/, const Environment& /*environment*/,
                          v1::Plan& plan) {
  const int64_t num_replicas = std::ranges::count_if(plan.actors(), &v1::Placement::has_replica);
  for (v1::Channel& channel : *plan.mutable_channels()) {
    if (channel.transport() == v1::TRANSPORT_INTRA_PROCESS) {
      channel.set_depth(1);
      continue;
    }
    if (IsOfGroup(channel)) {
      channel.set_depth(kGroupDepth);
      channel.set_slot_bytes(kGroupSlotBytes);
      continue;
    }
    const int64_t bytes = SlotBytes(plan.values(channel.value()), plan.options());
    int64_t depth = plan.options().max_inflight();
    if (IsSplit(channel.transport())) depth = std::min(depth, kDeepestOnGpu);
    if (!NeedsFullDepth(plan, channel) && bytes != 0) {
      depth = std::min(depth, std::max<int64_t>(kChannelBytes / bytes, 2));
    }
    // The news of each replica's death goes with the start signals.
    if (plan.values(channel.value()).origin() == v1::PlannedValue::ORIGIN_START)
      depth += num_replicas;
    channel.set_slot_bytes(bytes);
    channel.set_depth(static_cast<int>(depth));
  }
  return absl::OkStatus();
}

}  // namespace daglane::scheduler
