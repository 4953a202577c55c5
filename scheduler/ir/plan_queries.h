// Small questions about a plan, for the passes and for whoever shows one.
#pragma once

#include <ranges>
#include <string_view>

#include "core/base/limits.h"
#include "daglane/v1/plan.pb.h"

namespace daglane::scheduler {

// `actor` may be kClient in all of these.

inline std::string_view NameOf(const v1::Plan& plan, int actor) {
  return actor == kClient ? kClientName : plan.actors(actor).name();
}

inline std::string_view NodeOf(const v1::Plan& plan, int actor) {
  return actor == kClient ? plan.client_node() : plan.actors(actor).node();
}

// The UUID of the GPU on which it sends and receives, or empty if it has none.
inline std::string_view GpuOf(const v1::Plan& plan, int actor) {
  if (actor == kClient || plan.actors(actor).gpus().empty()) return {};
  return plan.actors(actor).gpus(0);
}

inline bool ShareGpu(const v1::Plan& plan, int a, int b) {
  return !GpuOf(plan, a).empty() && GpuOf(plan, a) == GpuOf(plan, b) &&
         NodeOf(plan, a) == NodeOf(plan, b);
}

inline bool IsReplica(const v1::Plan& plan, int actor) {
  return actor != kClient && plan.actors(actor).has_replica();
}

inline const v1::Program& ProgramOf(const v1::Plan& plan, int actor) {
  return actor == kClient ? plan.feeder() : plan.programs(actor);
}

// The tasks that a `run` step runs.
inline auto TasksOf(const v1::Step& step) {
  return std::views::iota(step.run(), step.run() + 1 + step.num_fused());
}

// Whether it is a built-in op, and so in a partition.
inline bool IsFusible(const v1::PlannedTask& task) {
  return task.has_op() && !task.has_meeting() && !task.has_fold();
}

// The channel of a send or a receive.
inline int ChannelOf(const v1::Step& step) {
  return step.has_send() ? step.send() : step.receive();
}

// Whether a send lasts until the reader receives, rather than leaving the value in a slot.
inline bool IsRendezvous(v1::Transport transport) {
  return transport == v1::TRANSPORT_NCCL || transport == v1::TRANSPORT_SUPPLIED;
}

// Whether tensors travel apart from the rest of their value, which goes through host memory.
inline bool IsSplit(v1::Transport transport) {
  return transport == v1::TRANSPORT_CUDA_IPC || IsRendezvous(transport);
}

// What carries a meeting's tensors, if they are where it would have them.
inline v1::Transport BackendOf(const v1::Plan& plan, const v1::Meeting& meeting) {
  return plan.communicators(meeting.has_nccl() ? meeting.nccl() : meeting.communicator()).backend();
}

// Whether it carries the messages of a group's ranks, rather than a value.
inline bool IsOfGroup(const v1::Channel& channel) {
  return channel.has_communicator() && !IsRendezvous(channel.transport());
}

// "shm", "cuda_ipc" and so on.
inline std::string_view TransportName(v1::Transport transport) {
  constexpr std::string_view kNames[] = {"unspecified", "intra_process", "shm",     "tcp",
                                         "cuda_ipc",    "nccl",          "supplied"};
  return kNames[v1::Transport_IsValid(transport) ? transport : 0];
}

}  // namespace daglane::scheduler
