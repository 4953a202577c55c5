// What a method can know of the requests that it serves, and how it answers one later. Use it
// through <daglane/actor.h>.
#pragma once

#include <daglane/actor_abi.h>
#include <daglane/value.h>

#include <string>
#include <utility>

namespace daglane {

// What a caller has submitted: one execution or call, or all the steps of a stream. Valid until the
// method has its result.
class Request {
 public:
  explicit Request(daglane_request& request) : request_(&request) {}

  // No two requests have the same.
  uint64_t id() const { return request_->id; }
  // Counted from 0.
  int64_t step() const { return request_->step; }

  // This actor's T for the request, which is made at first use. It is destroyed when the request
  // ends for any reason, once its running methods have returned. An actor uses one type for a
  // request.
  template <class T>
  T& State() const {
    if (request_->state == nullptr) {
      request_->state = new T();
      request_->release = &Release<T>;
    }
    if (request_->release != &Release<T>)
      throw Error(ErrorCode::kInvalidArgument, "the request's state is of another type");
    return *static_cast<T*>(request_->state);
  }

 private:
  template <class T>
  static void Release(void* state) noexcept {
    delete static_cast<T*>(state);
  }

  daglane_request* request_;
};

// In the list that a batched method returns, it fails that execution alone.
inline Value FailedItem(std::string message) {
  return detail::PackError({ErrorCode::kTaskFailed, std::move(message)});
}

// A result that comes after its method has returned; see Context::Defer. Any thread may settle it,
// once. If it is destroyed first, the call fails.
class Promise {
 public:
  Promise() = default;
  explicit Promise(daglane_promise* promise) : promise_(promise) {}
  Promise(Promise&& other) noexcept : promise_(std::exchange(other.promise_, nullptr)) {}
  Promise& operator=(Promise other) noexcept {
    std::swap(promise_, other.promise_);
    return *this;
  }
  ~Promise() {
    if (promise_ != nullptr) Fail("its promise was dropped");
  }

  void Set(Value result) {
    if (promise_ == nullptr) throw Error(ErrorCode::kInvalidArgument, "the promise is empty");
    daglane_promise* promise = std::exchange(promise_, nullptr);
    promise->settle(promise, result.Detach());
  }
  void Fail(std::string message) { Set(FailedItem(std::move(message))); }

 private:
  daglane_promise* promise_ = nullptr;
};

}  // namespace daglane
