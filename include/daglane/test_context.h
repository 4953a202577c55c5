// Testing an actor as an ordinary class, with no daemon and no worker.
//
//   daglane::TestContext context;
//   Scale scale(daglane::Value::Map({{"gain", 2}}));
//   daglane::Tensor y = scale.Run(context, daglane::Tensor::Of({1.0, 2.0}));
//
// Link the test with -ldaglane, which provides the memory of values.
#pragma once

#include <daglane/actor.h>

#include <future>

namespace daglane {

struct TestContextOptions {
  // What Context::execution gives.
  int64_t execution = 0;
  // For a batched method: how many requests the call serves.
  uint32_t batch_size = 0;
  // What TestContext::keywords has.
  std::vector<std::pair<std::string, Value>> keywords{};
};

namespace detail {

// What a worker would provide for one call. Context refers to this, so it must be made first.
class TestCall {
 public:
  explicit TestCall(const TestContextOptions& options)
      : open_requests(std::max(options.batch_size, 1U)) {
    for (daglane_request& request : open_requests) request_pointers_.push_back(&request);
    for (const auto& [keyword, value] : options.keywords) {
      keywords_.emplace_back(keyword);
      args_.push_back(value);
    }
    call = {.args = reinterpret_cast<daglane_value*>(args_.data()),
            .num_positional = 0,
            .num_keywords = static_cast<uint32_t>(keywords_.size()),
            .keywords = reinterpret_cast<const daglane_value*>(keywords_.data()),
            .execution = options.execution,
            .borrow = &Borrow,
            .worker = this,
            .num_results = 1,
            .gpu = nullptr,
            .group = nullptr,
            .batch_size = options.batch_size,
            .requests = request_pointers_.data(),
            .defer = &MakePromise};
    RenewRequests();
  }
  TestCall(const TestCall&) = delete;
  TestCall& operator=(const TestCall&) = delete;
  ~TestCall() { RenewRequests(); }

  void RenewRequests() {
    for (daglane_request& request : open_requests) {
      if (request.state != nullptr) request.release(request.state);
      request = {.id = ++num_requests_, .step = 0, .state = nullptr, .release = nullptr};
    }
  }

  daglane_call call{};
  std::vector<daglane_request> open_requests;
  // That of the latest promise.
  std::shared_future<Value> deferred_result;

 private:
  // It owns itself, since an actor may keep its promise for longer than the test keeps the context.
  struct PendingResult : daglane_promise {
    std::promise<Value> result;
  };

  static daglane_value Borrow(const daglane_call* /*call*/, uint32_t /*result*/, uint8_t dtype,
                              const int64_t* shape, uint64_t rank) {
    return Tensor::Empty(static_cast<DType>(dtype), std::span(shape, rank)).Detach();
  }

  static daglane_promise* MakePromise(const daglane_call* deferring) {
    auto* pending = new PendingResult{{&Settle}, {}};
    static_cast<TestCall*>(deferring->worker)->deferred_result = pending->result.get_future();
    return pending;
  }

  static void Settle(daglane_promise* promise, daglane_value result) {
    const std::unique_ptr<PendingResult> pending(static_cast<PendingResult*>(promise));
    pending->result.set_value(Value::Adopt(result));
  }

  std::vector<daglane_request*> request_pointers_;
  std::vector<Value> keywords_;
  std::vector<Value> args_;
  uint64_t num_requests_ = 0;
};

}  // namespace detail

// A Context to pass to an actor's methods. It has no GPU and no group. Its requests, and the state
// that methods keep in them, last from call to call until EndRequests or its own end.
class TestContext : private detail::TestCall, public Context {
 public:
  explicit TestContext(const TestContextOptions& options = {}) : TestCall(options), Context(call) {}

  // For a method that takes keywords.
  Keywords keywords() const { return Keywords(call); }

  // Moves on to the next execution, which is the next step of the same requests.
  void NextStep() {
    ++call.execution;
    for (daglane_request& request : open_requests) ++request.step;
  }

  // Releases the requests' state, and moves on to an execution with new requests.
  void EndRequests() {
    ++call.execution;
    RenewRequests();
  }

  // Waits for the promise that a method last got from Defer. It throws if that has failed.
  Value AwaitDeferred() const {
    if (!deferred_result.valid())
      throw Error(ErrorCode::kInvalidArgument, "no method has called Defer");
    return detail::Checked(Value(deferred_result.get()).Detach());
  }
};

}  // namespace daglane
