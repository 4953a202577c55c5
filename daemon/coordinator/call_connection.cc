#include "daemon/coordinator/call_connection.h"

#include <sys/socket.h>

namespace daglane::daemon {

using stream::RingFile;

absl::Status CallConnection::OpenRings(const WorkerPtr& worker, Descriptors caller_doorbell) {
  ASSIGN_OR_RETURN(rings_, RingFile::Create());
  const auto file = std::make_shared<UniqueFd>(rings_->TakeFile());
  auto with_file = [&](Descriptors doorbell) {
    doorbell.fds.insert(doorbell.fds.begin(), file->get());
    doorbell.keeper = std::make_shared<std::pair<std::shared_ptr<const void>, decltype(file)>>(
        std::move(doorbell.keeper), file);
    return doorbell;
  };
  worker_doorbell_ = worker->doorbell();
  worker->Accept(with_file(std::move(caller_doorbell)), end_, pass_);
  if (!has_ended_)
    notify_(internal::CALLS_CONNECTED, {}, with_file(DescriptorsOf(worker_doorbell_)));
  return absl::OkStatus();
}

void CallConnection::GiveSocketToWorker(const WorkerPtr& worker, UniqueFd socket) {
  socket_ = std::make_shared<UniqueFd>(std::move(socket));
  worker->Accept({{socket_->get()}, socket_}, end_, pass_);
}

void CallConnection::GiveSocketToCaller(UniqueFd socket) {
  socket_ = std::make_shared<UniqueFd>(std::move(socket));
  notify_(internal::CALLS_CONNECTED, {}, {{socket_->get()}, socket_});
}

void CallConnection::Drain() {
  if (has_ended_) return;
  if (rings_) rings_->SetState(RingFile::State::kDraining);
  notify_(internal::CALLS_DRAINING, {}, {});
}

void CallConnection::End(const Value& error) {
  if (std::exchange(has_ended_, true)) return;
  if (rings_) Cut();
  if (socket_ != nullptr) shutdown(socket_->get(), SHUT_WR);
  pass_.reset();
  notify_(internal::CALLS_ENDED, error, {});
}

void CallConnection::Cut() const {
  if (socket_ != nullptr) shutdown(socket_->get(), SHUT_RDWR);
  if (!rings_) return;
  rings_->SetState(RingFile::State::kEnded);
  worker_doorbell_->RingAll();
}

}  // namespace daglane::daemon
