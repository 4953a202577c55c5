// The feeder, on a backend that lets a test choose the order in which threads run.
#include "feeder/feeder.h"

#include <future>
#include <thread>

#include "tests/support/status.h"

namespace daglane::testing {
namespace {

using client::ExecutionRef;
using std::chrono::milliseconds;

// Rings only once the value has left the backend, and then dawdles, as a preempted thread would.
class SlowBackend final : public client::FeederBackend {
 public:
  explicit SlowBackend(std::shared_ptr<Doorbell> doorbell) : doorbell_(std::move(doorbell)) {}

  Pace pace() const override { return Pace::kSlow; }
  bool CanSend() override { return true; }
  void Send(std::span<Value> /*inputs*/, const client::Submission& /*submission*/) override {}
  void Cancel(uint64_t /*execution*/) override {}
  Value Borrow(size_t /*input*/, DType /*dtype*/, Dims /*shape*/) override { return {}; }

  bool Arrived(size_t /*output*/) const override { return arrived; }
  Value Take(size_t /*output*/, client::ResultTag& /*tag*/) override {
    arrived = false;
    doorbell_->Ring();
    std::this_thread::sleep_for(milliseconds(50));
    return 7;
  }

  std::atomic<bool> arrived = false;

 private:
  std::shared_ptr<Doorbell> doorbell_;
};

TEST_CASE("a sleeping waiter hears of an output that another thread collects for it") {
  const std::shared_ptr<Doorbell> doorbell = Must(Doorbell::Create());
  auto owned_backend = std::make_unique<SlowBackend>(doorbell);
  SlowBackend& backend = *owned_backend;
  const auto feeder = Must(client::Feeder::Create({.outputs = {{"y"}},
                                                   .max_inflight = 1,
                                                   .max_unfetched_bytes = 100,
                                                   .long_wait = std::chrono::hours(1)},
                                                  std::move(owned_backend), doorbell));
  ExecutionRef execution;
  feeder->Submit({}, kNever, execution);
  auto waiting = std::async(std::launch::async, [&] { return execution->Get(0); });
  std::this_thread::sleep_for(milliseconds(50));

  backend.arrived = true;
  CHECK(execution->Wait(0, client::kAtOnce));
  CHECK(waiting.wait_for(std::chrono::seconds(30)) == std::future_status::ready);
  feeder->Close({});
  CHECK(waiting.get().AsInt() == 7);
}

}  // namespace
}  // namespace daglane::testing
