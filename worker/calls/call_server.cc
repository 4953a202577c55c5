#include "worker/calls/call_server.h"

#include "core/base/status.h"

namespace daglane::worker {

absl::Status CallServer::Accept(uint64_t connection, std::vector<UniqueFd> fds) {
  if (sender_ == nullptr) {
    ASSIGN_OR_RETURN(sender_, ResultSender::Start(context_.waiter.doorbell()));
  }
  ASSIGN_OR_RETURN(std::unique_ptr<stream::ByteStream> stream,
                   stream::OpenByteStream(std::move(fds), stream::Side::kWorker));
  ASSIGN_OR_RETURN(std::shared_ptr<ResultSender::Outbox> outbox, sender_->Open(std::move(stream)));
  auto on_gone = [this, connection](const Caller& gone) {
    gone_.push_back(&gone);
    context_.commands.NotifyFinished(connection);
  };
  callers_.Add(
      std::make_unique<Caller>(context_, methods_, queue_, std::move(outbox), std::move(on_gone)));
  return absl::OkStatus();
}

bool CallServer::ProbablyRunnable() { return callers_.ProbablyRunnable() || queue_.Runnable(); }

bool CallServer::Runnable() { return callers_.Runnable() || queue_.Runnable(); }

void CallServer::Advance() {
  callers_.Advance();
  queue_.Advance();
  if (!gone_.empty()) RemoveGone();
}

bool CallServer::AdvanceDeparted() {
  bool any = false;
  for (const std::unique_ptr<Caller>& caller : callers_.programs()) {
    if (!caller->is_leaving() || !caller->Runnable()) continue;
    caller->RunNext();
    any = true;
  }
  any |= queue_.Runnable() && std::ranges::any_of(callers_.programs(), &Caller::is_leaving);
  queue_.Advance();
  RemoveGone();
  return any;
}

void CallServer::RemoveGone() {
  for (const Caller* caller : std::exchange(gone_, {})) callers_.Remove(*caller);
}

std::vector<int> CallServer::sockets() const {
  std::vector<int> sockets;
  for (const std::unique_ptr<Caller>& caller : callers_.programs()) {
    if (caller->socket() >= 0) sockets.push_back(caller->socket());
  }
  return sockets;
}

}  // namespace daglane::worker
