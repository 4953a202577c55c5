#include "daemon/coordinator/execution_queue.h"

#include <future>
#include <mutex>
#include <thread>

#include "core/async/thread_pool.h"
#include "core/value/error_value.h"
#include "tests/support/status.h"

namespace daglane::daemon {
namespace {

using testing::Must;

// Stands for a graph that echoes its input, each time that the test lets it.
class Echo {
 public:
  class Backend;

  void Allow(size_t executions) {
    allowed_ += executions;
    doorbell_->Ring();
  }

  std::vector<int64_t> started() {
    const std::scoped_lock lock(mutex_);
    return started_;
  }

  ExecutionQueue::Opener Opener(const client::Signature& signature);

  std::atomic<int64_t> cancelled = -1;

 private:
  const std::shared_ptr<Doorbell> doorbell_ = Must(Doorbell::Create());
  std::atomic<size_t> allowed_ = 0;
  std::mutex mutex_;
  std::vector<int64_t> started_;
};

class Echo::Backend final : public client::FeederBackend {
 public:
  explicit Backend(Echo& echo) : echo_(echo) {}

  Pace pace() const override { return Pace::kQuick; }
  bool CanSend() override { return true; }
  void Send(std::span<Value> inputs, const client::Submission& /*submission*/) override {
    values_.push_back(inputs[0]);
    const std::scoped_lock lock(echo_.mutex_);
    echo_.started_.push_back(inputs[0].AsInt());
  }
  void Cancel(uint64_t execution) override { echo_.cancelled = values_.at(execution).AsInt(); }
  Value Borrow(size_t /*input*/, DType /*dtype*/, Dims /*shape*/) override { return {}; }
  bool Arrived(size_t /*output*/) const override {
    return taken_ < std::min(values_.size(), echo_.allowed_.load());
  }
  Value Take(size_t /*output*/, client::ResultTag& /*tag*/) override { return values_[taken_++]; }

 private:
  Echo& echo_;
  std::vector<Value> values_;
  size_t taken_ = 0;
};

ExecutionQueue::Opener Echo::Opener(const client::Signature& signature) {
  return [this, signature](std::shared_ptr<client::Feeder>& feeder) {
    auto backend = std::make_unique<Backend>(*this);
    if (feeder != nullptr) return feeder->Resume(std::move(backend));
    feeder = client::Feeder::Create(signature, std::move(backend), doorbell_).value();
    return absl::OkStatus();
  };
}

// A queue with room for two executions.
struct Fixture {
  struct Submitted {
    ExecutionQueue::Handle handle;
    // The output, or the message of the error in its place.
    std::future<std::string> outcome;
  };

  Fixture() { Connect(); }
  ~Fixture() {
    queue->Close(Error("closed"), [] {});
  }

  static Value Error(const std::string& message) {
    return PackError({ErrorCode::kGraphClosed, message});
  }

  void Connect() {
    std::promise<absl::Status> connected;
    std::future<absl::Status> status = connected.get_future();
    queue->Connect(echo.Opener(ExecutionQueue::ForDaemon(queue->signature())),
                   [connected = std::move(connected)](const absl::Status& result) mutable {
                     connected.set_value(result);
                   });
    Must(status.get());
  }

  Submitted Submit(int64_t input, std::optional<Ticket> ticket = std::nullopt) const {
    std::promise<std::string> promise;
    std::future<std::string> outcome = promise.get_future();
    auto on_result = [promise = std::move(promise)](const ExecutionQueue::Result& result) mutable {
      const Value& value = IsError(result.refusal) ? result.refusal : result.outputs[0];
      promise.set_value(IsError(value) ? UnpackError(value).message
                                       : std::to_string(value.AsInt()));
    };
    return {queue->Submit({.inputs = {input},
                           .on_result = std::move(on_result),
                           .ticket = std::move(ticket),
                           .ticket_arrival = Clock::now()}),
            std::move(outcome)};
  }

  Echo echo;
  const std::unique_ptr<ThreadPool> data_thread = Must(ThreadPool::Start("data", 1));
  const std::shared_ptr<ExecutionQueue> queue = std::make_shared<ExecutionQueue>(
      data_thread->loop(), client::Signature{.inputs = {{"x"}},
                                             .outputs = {{"y"}},
                                             .max_inflight = 2,
                                             .max_unfetched_bytes = 1 << 20,
                                             .long_wait = std::chrono::hours(1)});
};

TEST_CASE("requests that find no room start in the order in which they came") {
  Fixture fixture;
  std::vector<Fixture::Submitted> requests;
  std::vector<int64_t> order;
  for (int64_t input = 0; input < 64; ++input) {
    requests.push_back(fixture.Submit(input));
    order.push_back(input);
  }
  for (size_t index = 0; index < requests.size(); ++index) {
    fixture.echo.Allow(1);
    CHECK(requests[index].outcome.get() == std::to_string(index));
  }
  CHECK(fixture.echo.started() == order);
}

TEST_CASE("each of many threads gets its own results, and no wake-up is lost") {
  Fixture fixture;
  std::atomic<int> wrong = 0;
  {
    std::vector<std::jthread> callers(4);
    for (int64_t first = 0; std::jthread& caller : callers) {
      caller = std::jthread([&, first = first += 1000] {
        for (int64_t input = first; input < first + 500; ++input) {
          Fixture::Submitted request = fixture.Submit(input);
          if (input % 7 == 0) std::this_thread::sleep_for(std::chrono::microseconds(input % 300));
          fixture.echo.Allow(1);
          wrong += request.outcome.get() == std::to_string(input) ? 0 : 1;
        }
      });
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE("withdrawing stops only a request that is waiting, and cancelling any") {
  Fixture fixture;
  std::array requests = {fixture.Submit(0), fixture.Submit(1), fixture.Submit(2),
                         fixture.Submit(3)};
  fixture.queue->Cancel(requests[0].handle);
  fixture.queue->Withdraw(requests[1].handle);
  fixture.queue->Withdraw(requests[2].handle);
  CHECK(requests[2].outcome.get() == "the execution was cancelled before it started.");
  fixture.echo.Allow(3);
  CHECK(requests[3].outcome.get() == "3");
  CHECK(fixture.echo.cancelled == 0);
  CHECK(fixture.echo.started() == std::vector<int64_t>{0, 1, 3});
}

TEST_CASE("a restart fails what is in flight, and what waits goes on afterwards") {
  Fixture fixture;
  std::array requests = {fixture.Submit(0), fixture.Submit(1), fixture.Submit(2)};
  fixture.queue->Suspend(Fixture::Error("died"));
  CHECK(requests[0].outcome.get() == "died");
  CHECK(requests[1].outcome.get() == "died");
  fixture.echo.Allow(1);
  fixture.Connect();
  CHECK(requests[2].outcome.get() == "2");
}

TEST_CASE("a restart also fails what waits with a ticket that the new worker could not obey") {
  Fixture fixture;
  const Ticket after_a_call{.precedents = {{.source = 1, .count = 1}}};
  std::array requests = {fixture.Submit(0), fixture.Submit(1), fixture.Submit(2, after_a_call)};
  fixture.queue->Suspend(Fixture::Error("died"));
  fixture.Connect();
  CHECK(requests[2].outcome.get() == "died");
  fixture.echo.Allow(1);
  CHECK(fixture.Submit(3, after_a_call).outcome.get() == "3");
}

TEST_CASE("a drain refuses what has not started, and ends after what has") {
  std::promise<void> drained;
  const std::future<void> done = drained.get_future();
  Fixture fixture;
  std::array requests = {fixture.Submit(0), fixture.Submit(1), fixture.Submit(2)};
  fixture.queue->Drain(Fixture::Error("stopping"), [&] { drained.set_value(); });
  CHECK(requests[2].outcome.get() == "stopping");
  fixture.echo.Allow(1);
  CHECK(requests[0].outcome.get() == "0");
  CHECK(fixture.Submit(3).outcome.get() == "stopping");
  CHECK(done.wait_for(std::chrono::seconds(0)) == std::future_status::timeout);
  fixture.echo.Allow(1);
  done.wait();
  CHECK(requests[1].outcome.get() == "1");
}

}  // namespace
}  // namespace daglane::daemon
