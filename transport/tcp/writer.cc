#include "transport/tcp/writer.h"

#include <poll.h>

#include <array>
#include <list>
#include <mutex>
#include <new>

namespace daglane::tcp {
namespace {

// The owner sends while nothing is queued, and otherwise only the progress thread does.
class Outbound final : public SocketTask {
 public:
  Outbound(std::unique_ptr<Socket> socket, WriterOptions options,
           std::shared_ptr<Doorbell> progress_thread)
      : socket_(std::move(socket)),
        options_(std::move(options)),
        progress_thread_(std::move(progress_thread)),
        credit_(options_.depth) {}

  int socket() const override { return socket_->fd(); }

  bool Writable() {
    if (options_.flow == Flow::kFree || credit_ > 0) return true;
    CollectCredit();
    if (credit_ > 0) return true;
    if (!starved_.exchange(true)) progress_thread_->Ring();
    return credit_ > 0;
  }

  absl::Status Write(Value value) {
    try {
      if (spare_.empty()) spare_.emplace_back();
      spare_.front().Pack(std::move(value), options_.keep);
    } catch (const std::bad_alloc&) {
      spare_.clear();
      return absl::ResourceExhaustedError("there is no memory to send a value from");
    }
    --credit_;
    OutgoingFrame& outgoing = spare_.front();
    if (Oldest() == nullptr && !outgoing.Send(*socket_)) ended_ = true;
    if (outgoing.sent() || ended_) {
      outgoing.Clear();
      return absl::OkStatus();
    }
    outgoing.Detach();
    {
      const std::scoped_lock lock(mutex_);
      queue_.splice(queue_.end(), spare_);
    }
    progress_thread_->Ring();
    return absl::OkStatus();
  }

  Next MakeProgress() override {
    const bool backlog = !Flush();
    if (starved_) {
      CollectCredit();
      if (credit_ > 0) {
        starved_ = false;
        options_.owner->Ring();
      }
    }
    if (ended_) return {};
    return {.events = static_cast<int16_t>((backlog ? socket_->SendEvents() : 0) |
                                           (starved_ ? POLLIN : 0))};
  }

 private:
  OutgoingFrame* Oldest() {
    const std::scoped_lock lock(mutex_);
    return queue_.empty() ? nullptr : &queue_.front();
  }

  // Whether the queue is empty afterwards.
  bool Flush() {
    while (OutgoingFrame* outgoing = Oldest()) {
      if (!ended_ && !outgoing->Send(*socket_)) ended_ = true;
      if (!ended_ && !outgoing->sent()) return false;
      // Dropping a value may run the user's code, so not under the lock.
      outgoing->Clear();
      const std::scoped_lock lock(mutex_);
      queue_.pop_front();
    }
    return true;
  }

  void CollectCredit() {
    if (ended_) return;
    std::array<std::byte, 256> bytes{};
    const ssize_t count = socket_->Receive(bytes);
    if (count > 0) credit_ += count;
    if (!StillOpen(count)) ended_ = true;
  }

  const std::unique_ptr<Socket> socket_;
  const WriterOptions options_;
  const std::shared_ptr<Doorbell> progress_thread_;
  std::atomic<int64_t> credit_;
  // The owner has found no credit, so the progress thread must listen for some.
  std::atomic<bool> starved_ = false;
  std::atomic<bool> ended_ = false;
  // At most one, which the owner reuses until it has to queue it.
  std::list<OutgoingFrame> spare_;
  std::mutex mutex_;
  std::list<OutgoingFrame> queue_;
};

class Writer final : public ChannelWriter {
 public:
  Writer(std::shared_ptr<Outbound> outbound, std::shared_ptr<ProgressGroup> progress_group)
      : outbound_(std::move(outbound)), progress_group_(std::move(progress_group)) {}

  bool Writable() override { return outbound_->Writable(); }
  absl::Status Write(Value value) override { return outbound_->Write(std::move(value)); }
  // The kernel copies from private memory as well as from any other.
  Value Borrow(DType /*dtype*/, Dims /*shape*/) override { return {}; }

 private:
  std::shared_ptr<Outbound> outbound_;
  std::shared_ptr<ProgressGroup> progress_group_;
};

}  // namespace

std::unique_ptr<ChannelWriter> MakeWriter(std::unique_ptr<Socket> socket, WriterOptions options,
                                          std::shared_ptr<ProgressGroup> progress_group) {
  auto outbound =
      std::make_shared<Outbound>(std::move(socket), std::move(options), progress_group->doorbell());
  progress_group->Add(outbound);
  return std::make_unique<Writer>(std::move(outbound), std::move(progress_group));
}

}  // namespace daglane::tcp
