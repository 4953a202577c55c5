#include "core/async/event_loop.h"

#include <asio/executor_work_guard.hpp>
#include <asio/io_context.hpp>
#include <asio/posix/basic_stream_descriptor.hpp>
#include <asio/post.hpp>
#include <asio/steady_timer.hpp>
#include <optional>
#include <system_error>

#include "absl/strings/str_cat.h"

namespace daglane {
namespace {

using Executor = asio::io_context::executor_type;
using SteadyTimer = asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor>;
using Descriptor = asio::posix::basic_stream_descriptor<Executor>;

thread_local std::optional<EventLoop> current_loop;

// The callback may destroy the object that held it.
void RunOnce(Callback& callback) {
  if (callback != nullptr) std::exchange(callback, nullptr)();
}

}  // namespace

struct EventLoop::Context {
  asio::io_context io;
};

absl::StatusOr<EventLoop> EventLoop::Create() try {
  auto context = std::make_shared<Context>();
  // Asio opens its descriptors with the first timer. A shortage of them must be an error now.
  const SteadyTimer first(context->io.get_executor());
  return EventLoop(context);
} catch (const std::system_error& error) {
  return absl::ResourceExhaustedError(absl::StrCat("cannot make an event loop: ", error.what()));
}

const EventLoop& EventLoop::Current() { return current_loop.value(); }

void EventLoop::MakeCurrent() const { current_loop = *this; }

void EventLoop::Run() const {
  MakeCurrent();
  const auto even_while_idle = asio::make_work_guard(context_->io);
  context_->io.run();
}

void EventLoop::Stop() const { context_->io.stop(); }

void EventLoop::Post(Callback callback) const { asio::post(context_->io, std::move(callback)); }

struct Timer::State {
  EventLoop loop;
  SteadyTimer timer;
  Callback callback;
};

Timer::Timer(Deadline deadline, Callback callback) {
  const EventLoop& loop = EventLoop::Current();
  state_ = std::make_shared<State>(loop, SteadyTimer(loop.context_->io.get_executor(), deadline),
                                   std::move(callback));
  state_->timer.async_wait([weak = std::weak_ptr(state_)](std::error_code /*error*/) {
    if (const std::shared_ptr<State> state = weak.lock()) RunOnce(state->callback);
  });
}

Timer::~Timer() = default;

struct DescriptorWatch::State : std::enable_shared_from_this<State> {
  State(EventLoop owner, int fd)
      : loop(std::move(owner)), descriptor(loop.context_->io.get_executor(), fd) {}

  void Wait(Descriptor::wait_type kind, Callback State::* slot, Callback callback) {
    if (std::exchange(this->*slot, std::move(callback)) != nullptr) return;
    descriptor.async_wait(kind, [weak = weak_from_this(), slot](std::error_code /*error*/) {
      if (const std::shared_ptr<State> state = weak.lock()) RunOnce(*state.*slot);
    });
  }

  EventLoop loop;
  Descriptor descriptor;
  Callback on_readable;
  Callback on_writable;
};

DescriptorWatch::DescriptorWatch(int fd)
    : state_(std::make_shared<State>(EventLoop::Current(), fd)) {}

// Asio would otherwise close the descriptor.
DescriptorWatch::~DescriptorWatch() { state_->descriptor.release(); }

void DescriptorWatch::WhenReadable(Callback callback) {
  state_->Wait(Descriptor::wait_read, &State::on_readable, std::move(callback));
}

void DescriptorWatch::WhenWritable(Callback callback) {
  state_->Wait(Descriptor::wait_write, &State::on_writable, std::move(callback));
}

}  // namespace daglane
