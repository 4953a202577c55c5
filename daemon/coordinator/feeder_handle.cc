#include "daemon/coordinator/feeder_handle.h"

#include "core/value/error_value.h"
#include "feeder/channel_backend.h"

namespace daglane::daemon {
namespace {

std::string Serialize(internal::GraphUpdate update) {
  internal::DaemonMessage message;
  *message.mutable_graph() = std::move(update);
  return message.SerializeAsString();
}

}  // namespace

DaemonFeederHandle::DaemonFeederHandle(std::shared_ptr<const v1::Plan> plan, uint32_t version,
                                       const EventLoop& data_loop,
                                       std::shared_ptr<client::SubmissionOrder> submission_order,
                                       Listener listener)
    : plan_(std::move(plan)),
      submission_order_(std::move(submission_order)),
      listener_(std::move(listener)),
      queue_(std::make_shared<ExecutionQueue>(data_loop, client::Signature::Of(*plan_), version)) {}

Async<absl::Status> DaemonFeederHandle::Connect(uint32_t deployment, WiredPart::Process ends) {
  client::ChannelBackendOptions options{
      .order = submission_order_,
      .source = client::SourceOf(*plan_, client::SubmissionOrder::Route::kChannels),
      .relay = listener_.on_limit};
  options.source.deployment = deployment;
  auto open = [plan = plan_, signature = ExecutionQueue::ForDaemon(queue_->signature()),
               ends = std::move(ends),
               options](std::shared_ptr<client::Feeder>& feeder) -> absl::Status {
    ASSIGN_OR_RETURN(std::vector<UniqueFd> fds, ends.descriptors.Duplicate());
    return client::FeedThroughChannels(signature, *plan, ends.wiring, std::move(fds), options,
                                       feeder);
  };
  const Future<absl::Status> connected;
  queue_->Connect(std::move(open), connected.Setter());
  co_await connected.Wait();
  co_return connected.value();
}

void DaemonFeederHandle::Close(const Value& error) {
  queue_->Close(error, [set = closed_.Setter()] { set(true); });
}

void ClientFeederHandle::OnMessage(const internal::FeederMessage& message,
                                   const std::shared_ptr<AsyncControlSocket>& socket) {
  if (message.has_limit()) return listener_.on_limit(message.limit());
  if (message.drained()) return listener_.on_drained();
  if (message.suspended()) return listener_.on_suspended();
  socket_ = socket;
  wants_wiring_ = true;
  Update();
}

Async<absl::Status> ClientFeederHandle::Connect(uint32_t deployment, WiredPart::Process ends) {
  deployment_ = deployment;
  ends_ = std::move(ends);
  Update();
  co_return absl::OkStatus();
}

void ClientFeederHandle::NoteJoined() {
  joined_ = true;
  Update();
}

bool ClientFeederHandle::LoseReplica(const v1::Replica& replica, const Value& error) {
  internal::GraphUpdate update;
  *update.mutable_lost() = replica;
  if (has_wiring_) Send(update, error);
  return has_wiring_;
}

void ClientFeederHandle::SuspendWhenIdle() {
  internal::GraphUpdate update;
  update.set_suspend_when_idle(true);
  Send(update);
}

void ClientFeederHandle::Suspend(const Value& error) {
  ends_.reset();
  joined_ = false;
  internal::GraphUpdate update;
  update.set_restarting(true);
  if (std::exchange(has_wiring_, false)) Send(update, error);
}

// A client that has no channels has nothing in flight.
void ClientFeederHandle::Drain(const Value& error) {
  internal::GraphUpdate update;
  update.set_draining(true);
  has_wiring_ && !socket_.expired() ? Send(update, error) : listener_.on_drained();
}

void ClientFeederHandle::Close(const Value& error) {
  ends_.reset();
  end_error_ = error;
  Update();
}

void ClientFeederHandle::Update() {
  const std::shared_ptr<AsyncControlSocket> socket = socket_.lock();
  if (socket == nullptr) return;
  if (IsError(end_error_)) return socket->Send(EndedUpdate(instance_, end_error_));
  if (wants_wiring_ && ends_) {
    internal::GraphUpdate update;
    update.set_deployment(deployment_);
    *update.mutable_wiring() = std::move(ends_->wiring);
    Send(std::move(update), {}, std::move(ends_->descriptors));
    ends_.reset();
    wants_wiring_ = false;
    has_wiring_ = true;
  }
  if (has_wiring_ && std::exchange(joined_, false)) {
    internal::GraphUpdate update;
    update.set_joined(true);
    Send(update);
  }
}

void ClientFeederHandle::Send(internal::GraphUpdate update, const Value& value,
                              Descriptors descriptors) {
  update.set_instance(instance_);
  if (const std::shared_ptr<AsyncControlSocket> socket = socket_.lock())
    socket->Send(OutgoingFrame(Serialize(std::move(update)), value, std::move(descriptors)));
}

OutgoingFrame EndedUpdate(uint32_t instance, const Value& error) {
  internal::GraphUpdate update;
  update.set_instance(instance);
  update.set_ended(true);
  return OutgoingFrame(Serialize(std::move(update)), error);
}

}  // namespace daglane::daemon
