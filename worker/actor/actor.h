// What the worker needs of an actor, whatever language it is written in.
#pragma once

#include <daglane/actor_abi.h>
#include <daglane/value.h>

#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/ops/reducer_registry.h"
#include "daglane/internal/control.pb.h"
#include "worker/gpu/lazy_backend.h"

namespace daglane::worker {

// Returns the result, or an error value that says what was thrown but not yet where.
using Method = std::function<Value(const daglane_call&)>;

// What a method's own definition says of it.
struct MethodTraits {
  v1::MethodDef settings;
  // Calling it only schedules its work, and defers its result.
  bool is_async = false;
};

class Actor {
 public:
  virtual ~Actor() = default;

  // A method that does not exist has the defaults.
  virtual MethodTraits TraitsOf(std::string_view /*name*/) { return {}; }
  // The `max_concurrency` of its class.
  virtual int DefaultConcurrency() const { return 1; }
  // Asks the methods that are still running to end, since the worker is about to.
  virtual void Interrupt() {}

  // Fails if there is no such method, or it is known not to take such arguments. That of a
  // generator takes the arguments in a request's first step, and gives one item in each.
  virtual absl::StatusOr<Method> FindMethod(std::string_view name, size_t num_positional,
                                            std::span<const Value> keywords) = 0;

  // Whether its methods take the lists of core/value/packed_list.h as they are.
  virtual bool TakesPackedLists() const { return false; }

  // Those that its code brings.
  virtual std::vector<ReducerFactory> Reducers() = 0;

  // Makes one rank of a communicator that the graph's author supplied. `gpu` may be null.
  virtual absl::StatusOr<std::shared_ptr<Communicator>> LoadCommunicator(const Value& pickled,
                                                                         int rank, Gpu* gpu);
};

// Loads and constructs an actor. If the fault lies in one field of its ActorDef, the error is a
// BadGraph with that field's name for a path.
using ActorLoader = std::function<absl::StatusOr<std::unique_ptr<Actor>>(
    const internal::Construct& request, LazyGpuBackend& gpu)>;

// What an ActorLoader returns if the constructor threw. It also logs the traceback.
absl::Status ConstructorFailure(const internal::Construct& request, const ErrorInfo& thrown);

}  // namespace daglane::worker
