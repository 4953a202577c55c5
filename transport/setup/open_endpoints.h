// Opens a process's ends of a set of channels, from what the daemon sent it.
#pragma once

#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "daglane/internal/control.pb.h"
#include "transport/gpu.h"
#include "transport/ipc/doorbell.h"
#include "transport/telemetry/trace_recorder.h"

namespace daglane {

// Whether a channel's tensors travel apart from the rest of their value; see split_channel.h.
bool HasTensorPath(v1::Transport transport);

// What an actor's ends may need. It must outlive them.
struct EndpointContext {
  Gpu* gpu = nullptr;
  // By position in the plan.
  absl::flat_hash_map<int, Communicator*> communicators;
};

struct Endpoints {
  // Call once every process has opened its ends.
  absl::Status Connect() const;

  ChannelProbe ProbeOf(int channel, Position::Kind kind) const;

  // Null unless the wiring has shared counters.
  std::unique_ptr<TraceRecorder> recorder;
  // By channel, for those between processes.
  absl::flat_hash_map<int, ChannelCounters*> channel_ends;
  // In the order of the wiring.
  std::vector<std::shared_ptr<Doorbell>> doorbells;
  // By channel.
  absl::flat_hash_map<int, std::unique_ptr<ChannelWriter>> writers;
  absl::flat_hash_map<int, std::unique_ptr<ChannelReader>> readers;
  // These belong to the above. Whoever waits for the readers must wake on the sockets.
  std::vector<int> sockets;
  std::vector<TensorPathEnd*> paths;
};

absl::StatusOr<Endpoints> OpenEndpoints(const internal::Wiring& wiring, std::vector<UniqueFd> fds,
                                        const EndpointContext& endpoint_context = {});

}  // namespace daglane
