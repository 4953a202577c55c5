// Coroutines that run on an event loop.
//
// A coroutine is cancelled by destroying it while it is suspended, which runs the destructors of
// its local variables. So no function takes a cancellation token, and a destructor or an
// absl::Cleanup undoes whatever must not be left half done.
//
// A coroutine is only ever resumed by the loop itself, and never inside a call that another makes.
// So between two co_awaits, nothing else that belongs to the loop runs.
#pragma once

#include <coroutine>
#include <exception>
#include <list>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "core/async/event_loop.h"
#include "core/base/status.h"

// RETURN_IF_ERROR and ASSIGN_OR_RETURN, for a coroutine.
#define CO_RETURN_IF_ERROR(...)                         \
  do {                                                  \
    absl::Status daglane_status = (__VA_ARGS__);        \
    if (!daglane_status.ok()) co_return daglane_status; \
  } while (false)
#define CO_ASSIGN_OR_RETURN(target, ...) \
  DAGLANE_CO_ASSIGN_OR_RETURN(DAGLANE_JOIN(daglane_result_, __LINE__), target, __VA_ARGS__)
#define DAGLANE_CO_ASSIGN_OR_RETURN(result, target, ...)    \
  auto result = (__VA_ARGS__);                              \
  if (!(result).ok()) co_return std::move(result).status(); \
  target = *std::move(result)

namespace daglane {
namespace detail {

struct PromiseBase {
  struct FinalAwaiter : std::suspend_always {
    // The callback may destroy the coroutine, which has been suspended by now.
    void await_suspend(std::coroutine_handle<> /*finished*/) const noexcept {
      if (promise.on_finished != nullptr) std::exchange(promise.on_finished, nullptr)();
    }

    PromiseBase& promise;
  };

  static std::suspend_always initial_suspend() { return {}; }
  FinalAwaiter final_suspend() noexcept { return {{}, *this}; }
  void unhandled_exception() { exception = std::current_exception(); }

  Callback on_finished;
  std::exception_ptr exception;
};

template <class T>
struct PromiseOf : PromiseBase {
  void return_value(T value) { result.emplace(std::move(value)); }
  T TakeResult() { return *std::move(result); }

  std::optional<T> result;
};

template <>
struct PromiseOf<void> : PromiseBase {
  void return_void() {}
  void TakeResult() {}
};

}  // namespace detail

// A coroutine that returns a T. It starts when it is awaited, or given to an AsyncScope.
template <class T = void>
class [[nodiscard]] Async {
 public:
  struct promise_type : detail::PromiseOf<T> {  // NOLINT(readability-identifier-naming)
    Async get_return_object() { return Async(Handle::from_promise(*this)); }
  };

  Async(Async&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  ~Async() {
    if (handle_) handle_.destroy();
  }

  // These three make it awaitable. The first runs it as far as it can go without waiting.
  bool await_ready() const {
    handle_.resume();
    return handle_.done();
  }
  template <class Continuation>
  void await_suspend(Continuation continuation) const {
    handle_.promise().on_finished = std::move(continuation);
  }
  T await_resume() const {
    if (handle_.promise().exception) std::rethrow_exception(handle_.promise().exception);
    return handle_.promise().TakeResult();
  }

 private:
  using Handle = std::coroutine_handle<promise_type>;

  explicit Async(Handle handle) : handle_(handle) {}

  Handle handle_;
};

// Owns coroutines that run side by side, and cancels those that are unfinished when it is
// destroyed. Declare it after the members that they use.
class AsyncScope {
 public:
  AsyncScope() = default;
  AsyncScope(const AsyncScope&) = delete;
  AsyncScope& operator=(const AsyncScope&) = delete;

  // Runs it until it first has to wait. An exception that escapes from it ends the process.
  void Spawn(Async<> coroutine);

  // None of the scope's own coroutines may call this, or destroy the scope.
  void Cancel() { running_.clear(); }

 private:
  std::list<Async<>> running_;
};

// Resumes a suspended coroutine. Only the first call does anything, and none does once the
// coroutine has been cancelled. Only a callback that the loop runs may call it.
class Waker {
 public:
  explicit Waker(std::weak_ptr<std::coroutine_handle<>> suspended)
      : suspended_(std::move(suspended)) {}

  void operator()() const;
  bool expired() const { return suspended_.expired(); }

 private:
  std::weak_ptr<std::coroutine_handle<>> suspended_;
};

// Awaiting one suspends the coroutine, and gives its Waker to `arrange`.
class Suspend : public std::suspend_always {
 public:
  explicit Suspend(absl::AnyInvocable<void(const Waker&)> arrange) : arrange_(std::move(arrange)) {}

  void await_suspend(std::coroutine_handle<> coroutine) {
    suspended_ = std::make_shared<std::coroutine_handle<>>(coroutine);
    arrange_(Waker(suspended_));
  }

 private:
  absl::AnyInvocable<void(const Waker&)> arrange_;
  std::shared_ptr<std::coroutine_handle<>> suspended_;
};

Async<> Sleep(Clock::duration duration);

// Returns false if the deadline comes first.
Async<bool> Readable(DescriptorWatch& watch, Deadline deadline = kNever);
Async<> Writable(DescriptorWatch& watch);

// A condition variable for the coroutines of one loop. It must outlive those that wait on it.
class AsyncCondition {
 public:
  // Has every waiting coroutine test its predicate again, once the loop gets to that.
  void NotifyAll();

  // Returns true once `predicate` does, or false at the deadline.
  Async<bool> Until(absl::AnyInvocable<bool()> predicate, Deadline deadline = kNever);

 private:
  std::vector<Waker> waiting_;
};

}  // namespace daglane
