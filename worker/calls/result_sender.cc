#include "worker/calls/result_sender.h"

#include "core/base/limits.h"
#include "core/base/thread.h"

namespace daglane::worker {
namespace {

using stream::Poller;

constexpr std::chrono::milliseconds kLastResultsWait = kExitGrace / 4;

}  // namespace

ResultSender::Outbox::Outbox(ResultSender& sender, std::unique_ptr<stream::ByteStream> stream)
    : sender_(sender), stream_(std::move(stream)), writer_(tcp::Keep::kOwned, sender.doorbell_) {
  writer_.Connect(*stream_);
}

ResultSender::Outbox::~Outbox() { sender_.poller_->Remove(stream_->socket()); }

void ResultSender::Outbox::Send(Value result) {
  writer_.Add(std::move(result));
  writer_.Send();
  if (writer_.flushed()) [[likely]] {
    return;
  }
  is_empty_ = false;
  const std::scoped_lock lock(sender_.mutex_);
  sender_.added_.push_back(shared_from_this());
  sender_.changed_.notify_one();
  sender_.doorbell_->RingAll();
}

absl::StatusOr<std::unique_ptr<ResultSender>> ResultSender::Start(
    std::shared_ptr<Doorbell> doorbell) {
  ASSIGN_OR_RETURN(std::shared_ptr<Poller> poller, Poller::Create());
  RETURN_IF_ERROR(poller->Add(doorbell->event_fd(), Poller::Watch::kDoorbell, [] {}));
  std::unique_ptr<ResultSender> sender(new ResultSender(std::move(doorbell), std::move(poller)));
  ASSIGN_OR_RETURN(sender->thread_,
                   StartThread("daglane-results", &ResultSender::Run, sender.get()));
  return sender;
}

ResultSender::~ResultSender() {
  const std::scoped_lock lock(mutex_);
  stop_at_ = Clock::now() + kLastResultsWait;
  changed_.notify_one();
  doorbell_->RingAll();
}

absl::StatusOr<std::shared_ptr<ResultSender::Outbox>> ResultSender::Open(
    std::unique_ptr<stream::ByteStream> stream) {
  if (stream->socket() >= 0)
    RETURN_IF_ERROR(poller_->Add(stream->socket(), Poller::Watch::kRoomInSocket, [] {}));
  return std::make_shared<Outbox>(*this, std::move(stream));
}

void ResultSender::Run() {
  std::vector<std::shared_ptr<Outbox>> sending;
  while (true) {
    // Whatever happens after this ends the wait below.
    poller_->Dispatch();
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !sending.empty() || !added_.empty() || stop_at_ != kNever; });
    std::ranges::move(std::exchange(added_, {}), std::back_inserter(sending));
    const Deadline stop_at = stop_at_;
    lock.unlock();
    std::erase_if(sending, [this](const std::shared_ptr<Outbox>& outbox) {
      outbox->writer_.Flush();
      if (!outbox->writer_.flushed()) return false;
      outbox->is_empty_ = true;
      doorbell_->Ring();
      return true;
    });
    if (stop_at != kNever && (sending.empty() || Clock::now() >= stop_at)) return;
    if (!sending.empty())
      AwaitReadable(poller_->fd(), stop_at == kNever ? std::chrono::hours(1) : kLastResultsWait);
  }
}

}  // namespace daglane::worker
