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

absl::StatusOr<Descriptors> CallConnection::KeepSocket(UniqueFd socket, std::string_view tls_key) {
  socket_ = std::make_shared<UniqueFd>(std::move(socket));
  if (tls_key.empty()) return Descriptors{{socket_->get()}, socket_};
  ASSIGN_OR_RETURN(UniqueFd file, CreateSharedFile("daglane-key", tls_key.size()));
  if (!WriteAll(file.get(), tls_key)) return SystemError("cannot pass on a connection's key");
  const auto both =
      std::make_shared<std::pair<std::shared_ptr<UniqueFd>, UniqueFd>>(socket_, std::move(file));
  return Descriptors{{socket_->get(), both->second.get()}, both};
}

absl::Status CallConnection::GiveSocketToWorker(const WorkerPtr& worker, UniqueFd socket,
                                                std::string_view tls_key) {
  ASSIGN_OR_RETURN(Descriptors descriptors, KeepSocket(std::move(socket), tls_key));
  worker->Accept(std::move(descriptors), end_, pass_);
  return absl::OkStatus();
}

absl::Status CallConnection::GiveSocketToCaller(UniqueFd socket, std::string_view tls_key) {
  ASSIGN_OR_RETURN(Descriptors descriptors, KeepSocket(std::move(socket), tls_key));
  notify_(internal::CALLS_CONNECTED, {}, std::move(descriptors));
  return absl::OkStatus();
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
