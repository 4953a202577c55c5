#include "daemon/coordinator/feeder_handle.h"

#include <limits>
#include <thread>

#include "core/base/status.h"

namespace daglane::daemon {
namespace {

class DaemonFeederHandle final : public FeederHandle {
 public:
  DaemonFeederHandle(const v1::Plan& plan, std::shared_ptr<client::ExecutionOrder> execution_order,
                     Listener listener)
      : plan_(plan), execution_order_(std::move(execution_order)), listener_(std::move(listener)) {}

  absl::Status Connect(uint32_t wiring, WiredPart::Process ends) override {
    std::vector<UniqueFd> fds;
    for (const int fd : ends.descriptors.fds) {
      ASSIGN_OR_RETURN(fds.emplace_back(), DuplicateFd(fd));
    }
    client::Signature signature = client::Signature::Of(plan_);
    // Each stream bounds what it holds instead, so that one that stalls fails no other.
    signature.max_unfetched_bytes = std::numeric_limits<uint64_t>::max();
    return client::FeedThroughChannels(std::move(signature), plan_, ends.wiring, std::move(fds),
                                       {execution_order_, wiring, listener_.on_limit}, feeder_);
  }

  absl::Status Suspend(const Value& error) override {
    feeder_->Suspend(error);
    return absl::OkStatus();
  }

  absl::Status Drain(const Value& error) override {
    drainer_ = std::jthread([this, error] {
      feeder_->Drain(error, kNever);
      listener_.on_drained();
    });
    return absl::OkStatus();
  }

  void Close(const Value& error) override {
    if (feeder_ != nullptr) feeder_->Close(error);
  }

  std::shared_ptr<client::Feeder> feeder() const override { return feeder_; }

 private:
  const v1::Plan& plan_;
  const std::shared_ptr<client::ExecutionOrder> execution_order_;
  const Listener listener_;
  std::shared_ptr<client::Feeder> feeder_;
  std::jthread drainer_;
};

class ClientFeederHandle final : public FeederHandle {
 public:
  explicit ClientFeederHandle(Listener listener) : listener_(std::move(listener)) {}
  ~ClientFeederHandle() override { link_.Shutdown(); }

  absl::Status Connect(uint32_t wiring, WiredPart::Process ends) override {
    update_.set_deployment(wiring);
    *update_.mutable_wiring() = std::move(ends.wiring);
    unclaimed_ = std::move(ends.descriptors);
    return link_.fd() < 0 ? absl::OkStatus() : HandOver();
  }

  bool Attach(ControlSocket& client) override {
    if (!unclaimed_) return false;
    link_ = std::move(client);
    // A client that cannot take them has gone, and its session is ending.
    HandOver().IgnoreError();
    reader_ = std::jthread(&ClientFeederHandle::ReadFeederMessages, this);
    return true;
  }

  void NoteJoined() override { link_.Send("").IgnoreError(); }

  absl::Status Suspend(const Value& error) override {
    internal::GraphUpdate update;
    update.set_restarting(true);
    return link_.Send(update.SerializeAsString(), error);
  }

  absl::Status Drain(const Value& error) override {
    internal::GraphUpdate update;
    update.set_draining(true);
    return link_.Send(update.SerializeAsString(), error);
  }

  void Close(const Value& error) override {
    unclaimed_.reset();
    link_.Send("", error).IgnoreError();
    link_.Shutdown();
  }

 private:
  absl::Status HandOver() {
    const std::optional<Descriptors> ends = std::exchange(unclaimed_, std::nullopt);
    return link_.Send(std::exchange(update_, {}).SerializeAsString(), {},
                      ends.value_or(Descriptors()).fds);
  }

  void ReadFeederMessages() const {
    while (true) {
      const absl::StatusOr<Frame> frame = link_.Receive();
      internal::FeederMessage feeder_message;
      // A client must not be left writing to a socket that nobody reads.
      if (!frame.ok() || !feeder_message.ParseFromString(frame->message)) return link_.Shutdown();
      feeder_message.has_limit() ? listener_.on_limit(feeder_message.limit())
                                 : listener_.on_drained();
    }
  }

  const Listener listener_;
  // Until the client takes them.
  internal::GraphUpdate update_;
  std::optional<Descriptors> unclaimed_;
  ControlSocket link_;
  std::jthread reader_;
};

}  // namespace

std::unique_ptr<FeederHandle> MakeDaemonFeederHandle(
    const v1::Plan& plan, std::shared_ptr<client::ExecutionOrder> execution_order,
    FeederHandle::Listener listener) {
  return std::make_unique<DaemonFeederHandle>(plan, std::move(execution_order),
                                              std::move(listener));
}

std::unique_ptr<FeederHandle> MakeClientFeederHandle(FeederHandle::Listener listener) {
  return std::make_unique<ClientFeederHandle>(std::move(listener));
}

}  // namespace daglane::daemon
