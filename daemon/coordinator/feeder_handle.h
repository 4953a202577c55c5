// A graph's feeder, as the daemon that accepted the graph sees it. The feeder is either in a client
// that attaches to the channels, or in the daemon itself.
#pragma once

#include <functional>
#include <memory>

#include "core/async/future.h"
#include "daemon/coordinator/execution_queue.h"
#include "daemon/node/channel_factory.h"
#include "feeder/submission_order.h"
#include "transport/ipc/async_control_socket.h"

namespace daglane::daemon {

// It belongs to the control loop.
class FeederHandle {
 public:
  // Any thread may call these, at any time.
  struct Listener {
    std::function<void(internal::Limit)> on_limit;
    std::function<void()> on_drained;
    std::function<void()> on_suspended;
  };

  virtual ~FeederHandle() = default;

  // Gives the feeder its ends: at the start, and after each Suspend.
  virtual Async<absl::Status> Connect(uint32_t deployment, WiredPart::Process ends) = 0;
  // The ranks have joined their communicators.
  virtual void NoteJoined() = 0;
  // As the Feeder's. False if the feeder has yet to get its ends, and so cannot be told.
  virtual bool LoseReplica(const v1::Replica& replica, const Value& error) = 0;
  // Has the feeder suspend itself once that fails no execution, and then tell the listener.
  virtual void SuspendWhenIdle() = 0;
  // These are as the Feeder's.
  virtual void Suspend(const Value& error) = 0;
  virtual void Drain(const Value& error) = 0;
  virtual void Close(const Value& error) = 0;
  // Requires Close. Returns once the daemon holds none of the feeder's channels.
  virtual Async<> Join() = 0;
};

class DaemonFeederHandle final : public FeederHandle {
 public:
  DaemonFeederHandle(std::shared_ptr<const v1::Plan> plan, uint32_t version,
                     const EventLoop& data_loop,
                     std::shared_ptr<client::SubmissionOrder> submission_order, Listener listener);

  const std::shared_ptr<ExecutionQueue>& queue() const { return queue_; }

  Async<absl::Status> Connect(uint32_t deployment, WiredPart::Process ends) override;
  void NoteJoined() override {}
  void SuspendWhenIdle() override { queue_->SuspendWhenIdle(listener_.on_suspended); }
  bool LoseReplica(const v1::Replica& replica, const Value& error) override {
    queue_->LoseReplica(Replica::From(replica), error);
    return true;
  }
  void Suspend(const Value& error) override { queue_->Suspend(error); }
  void Drain(const Value& error) override { queue_->Drain(error, listener_.on_drained); }
  void Close(const Value& error) override;
  Async<> Join() override { co_await closed_.Wait(); }

 private:
  const std::shared_ptr<const v1::Plan> plan_;
  const std::shared_ptr<client::SubmissionOrder> submission_order_;
  const Listener listener_;
  const std::shared_ptr<ExecutionQueue> queue_;
  const Future<bool> closed_;
};

// Nothing here waits for the client, so one that is paused holds up only itself.
class ClientFeederHandle final : public FeederHandle {
 public:
  ClientFeederHandle(uint32_t instance, Listener listener)
      : instance_(instance), listener_(std::move(listener)) {}

  // `socket` is the one on which the message came.
  void OnMessage(const internal::FeederMessage& message,
                 const std::shared_ptr<AsyncControlSocket>& socket);

  Async<absl::Status> Connect(uint32_t deployment, WiredPart::Process ends) override;
  void NoteJoined() override;
  void SuspendWhenIdle() override;
  bool LoseReplica(const v1::Replica& replica, const Value& error) override;
  void Suspend(const Value& error) override;
  void Drain(const Value& error) override;
  void Close(const Value& error) override;
  Async<> Join() override { co_return; }

 private:
  // Tells the client whatever it is now ready to hear.
  void Update();
  void Send(internal::GraphUpdate update, const Value& value = {}, Descriptors descriptors = {});

  const uint32_t instance_;
  const Listener listener_;
  // It is empty until the client first asks for a wiring.
  std::weak_ptr<AsyncControlSocket> socket_;
  bool wants_wiring_ = false;
  bool has_wiring_ = false;
  // What the client has yet to be sent.
  uint32_t deployment_ = 0;
  std::optional<WiredPart::Process> ends_;
  bool joined_ = false;
  Value end_error_;
};

// The update that tells a client that its graph has ended.
OutgoingFrame EndedUpdate(uint32_t instance, const Value& error);

}  // namespace daglane::daemon
