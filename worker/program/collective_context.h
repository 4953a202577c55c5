// A task's side of running together with others: its collectives, on whichever backend can serve.
#pragma once

#include "transport/collective/group.h"
#include "worker/actor/actor.h"

namespace daglane::worker {

struct CollectiveContext {
  // These take anything, and fail on every rank if it is wrong on any.

  // Writes over the elements of `out`.
  absl::Status RunOut(const absl::StatusOr<Collective>& collective, const Value& in,
                      const Value& out) const;
  // The same for a call through the ABI. Returns null or an error value.
  Value RunOut(std::string_view op, const Value& attrs, const Value& in, const Value& out) const;

  // One rank of a collective that is a task. It writes into the outgoing channel.
  absl::StatusOr<Method> AsMethod(CollectiveOp op, const v1::Value& attrs) const;

  group::Group* group = nullptr;
  // Each is null unless there is one.
  Communicator* communicator = nullptr;
  GpuBackend* gpu = nullptr;
  // The graph's author has supplied the communicator, which then takes every tensor. Otherwise it
  // is NCCL.
  bool is_supplied = false;
};

}  // namespace daglane::worker
