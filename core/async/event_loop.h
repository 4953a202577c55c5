// An event loop, with its timers and its watches on descriptors.
//
// One thread runs a loop, and an object that belongs to the loop is used by that thread alone, so
// it needs no lock. Other threads reach the object by posting callbacks. No callback may block.
#pragma once

#include <memory>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "core/base/deadline.h"

namespace daglane {

using Callback = absl::AnyInvocable<void()>;

// A handle, whose copies refer to the same loop. Any thread may use it.
class EventLoop {
 public:
  static absl::StatusOr<EventLoop> Create();

  // The loop that this thread runs, or is going to.
  static const EventLoop& Current();
  void MakeCurrent() const;

  // Runs callbacks on this thread until Stop.
  void Run() const;
  void Stop() const;

  // Callbacks run in the order in which they were posted, and never inside this call. One that is
  // posted after Stop does not run.
  void Post(Callback callback) const;

 private:
  friend class DescriptorWatch;
  friend class Timer;

  struct Context;

  explicit EventLoop(std::shared_ptr<Context> context) : context_(std::move(context)) {}

  std::shared_ptr<Context> context_;
};

// Calls back once, on the current loop, at a deadline. Destroying it cancels the call.
class Timer {
 public:
  Timer(Deadline deadline, Callback callback);
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer();

 private:
  struct State;

  std::shared_ptr<State> state_;
};

// Calls back on the current loop when a descriptor is ready. The descriptor must outlive the watch,
// and have no other. Destroying the watch cancels its calls.
class DescriptorWatch {
 public:
  explicit DescriptorWatch(int fd);
  DescriptorWatch(const DescriptorWatch&) = delete;
  DescriptorWatch& operator=(const DescriptorWatch&) = delete;
  ~DescriptorWatch();

  // Each calls back once, and replaces a callback of the same kind that is still waiting. An error
  // or a hang-up counts as ready.
  void WhenReadable(Callback callback);
  void WhenWritable(Callback callback);

 private:
  struct State;

  std::shared_ptr<State> state_;
};

// Lets other threads call an object that belongs to the current loop and may be destroyed at any
// time. Make it a member of that object.
class CallbackGuard {
 public:
  CallbackGuard() = default;
  CallbackGuard(const CallbackGuard&) = delete;
  CallbackGuard& operator=(const CallbackGuard&) = delete;

  // Returns a function that any thread may call. It posts `function` with copies of its arguments,
  // and `function` runs only if this guard still exists by then.
  template <class Function>
  auto Wrap(Function function) const {
    return [loop = loop_, alive = std::weak_ptr(alive_), function](auto... arguments) {
      loop.Post([alive, function, ... arguments = std::move(arguments)]() mutable {
        if (!alive.expired()) function(std::move(arguments)...);
      });
    };
  }

 private:
  const EventLoop loop_ = EventLoop::Current();
  const std::shared_ptr<const bool> alive_ = std::make_shared<bool>();
};

}  // namespace daglane
