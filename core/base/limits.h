// The stated limits, and the numbers that every layer agrees on.
#pragma once

#include <chrono>
#include <cstddef>
#include <string_view>

namespace daglane {

inline constexpr std::string_view kVersion = "0.1.0";

// Stands for the client wherever a plan expects an actor.
inline constexpr int kClient = -1;
inline constexpr std::string_view kClientName = "client";

// The GPU backend. It is built only where the CUDA Toolkit is found.
inline constexpr std::string_view kGpuLibrary = "libdaglane_cuda.so";

inline constexpr size_t kMaxGraphFileBytes = size_t{64} << 20;
inline constexpr int kMaxTasks = 100'000;
inline constexpr int kMaxActors = 4'096;
// Inputs, constants and results together.
inline constexpr int kMaxValues = 1'000'000;
inline constexpr int kMaxInflight = 4'096;
// Each rank of a group reads a channel from every other.
inline constexpr int kMaxGroupSize = 256;
// The depth of a group's channels. A rank that is busy elsewhere may leave three of another's
// messages unread: a call that it will not answer, that rank's leaving, and its readiness for the
// next meeting.
inline constexpr int kGroupDepth = 4;
// Their first slots are enough for a small collective. A large one goes in pieces, so its slots
// grow only so far.
inline constexpr int64_t kGroupSlotBytes = 8 << 10;
// The max_concurrency of a class with `async def` methods, unless it says otherwise.
inline constexpr int kDefaultAsyncConcurrency = 1'000;
// A request pauses while its reader is this many items behind.
inline constexpr int kMaxUnreadItems = 64;
// An execution's envelope has a byte for each actor with replicas, which says the one that it
// visits.
inline constexpr int kMaxReplicas = 255;
inline constexpr size_t kMaxReplicaSets = 8;
inline constexpr size_t kMaxNameBytes = 255;

inline constexpr std::chrono::seconds kDefaultLongWait(10);

// A daemon reads no more of an ExecuteStream while the calls from it that have no answer yet hold
// more than this.
inline constexpr size_t kMaxWaitingCallBytes = size_t{32} << 20;

// Daemons work together only if this is the same. It changes with peer.proto, control.proto, the
// encoding of values, and what a data connection or a communicator carries.
inline constexpr std::string_view kPeerProtocol = "3";

// How soon a graph fails once a node that it uses has fallen silent.
inline constexpr std::chrono::milliseconds kDefaultPeerTimeout(5000);

// How long a worker has to finish its method and its destructor once it is told to stop.
inline constexpr std::chrono::milliseconds kExitGrace(1000);

}  // namespace daglane
