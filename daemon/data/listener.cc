#include "daemon/data/listener.h"

#include <poll.h>

#include <cerrno>

#include "core/base/status.h"
#include "core/base/subprocess.h"

namespace daglane::daemon {
namespace {

constexpr size_t kMostCallers = 1024;

// A new socket always has room for one of these.
template <class Message>
bool SendAtOnce(const UniqueFd& socket, const Message& message) {
  return send(socket.get(), &message, sizeof message, MSG_NOSIGNAL) == sizeof message;
}

}  // namespace

DataListener::Expectation::Expectation(DataListener& port, uint32_t deployment, std::string secret,
                                       std::set<ConnectionId> wanted)
    : port_(port), deployment_(deployment), secret_(std::move(secret)), wanted_(std::move(wanted)) {
  const std::scoped_lock lock(port_.mutex_);
  port_.expectations_[deployment_] = this;
}

DataListener::Expectation::~Expectation() {
  const std::scoped_lock lock(port_.mutex_);
  port_.expectations_.erase(deployment_);
}

absl::StatusOr<DataConnections> DataListener::Expectation::Await(const Cancelled& cancelled) {
  std::unique_lock lock(port_.mutex_);
  while (!port_.admitted_.wait_for(lock, kCancelCheck, [this] { return wanted_.empty(); })) {
    if (cancelled()) return CallCancelled();
  }
  return std::move(arrived_);
}

absl::StatusOr<std::unique_ptr<DataListener>> DataListener::Open(client::Address address,
                                                                 Clock::duration patience) {
  ASSIGN_OR_RETURN(std::vector<UniqueFd> listeners, ListenOn(address));
  ASSIGN_OR_RETURN(auto stop, ControlSocket::Pair());
  return std::unique_ptr<DataListener>(
      new DataListener(address.port, patience, std::move(listeners), std::move(stop)));
}

void DataListener::Run() {
  while (true) {
    std::vector<pollfd> watched = {{.fd = stop_.second.fd(), .events = POLLIN}};
    for (const Caller& caller : callers_)
      watched.push_back({.fd = caller.socket.get(), .events = POLLIN});
    for (const UniqueFd& listener : listeners_)
      watched.push_back({.fd = listener.get(), .events = POLLIN});
    if (poll(watched.data(), watched.size(), callers_.empty() ? -1 : 100) < 0) continue;
    if (watched[0].revents != 0) return;

    auto event = watched.begin() + 1;
    const Deadline now = Clock::now();
    for (auto caller = callers_.begin(); caller != callers_.end(); ++event) {
      const bool stays = (event->revents == 0 || Hear(*caller)) && now < caller->deadline;
      caller = stays ? std::next(caller) : callers_.erase(caller);
    }
    for (; event != watched.end(); ++event) {
      if (event->revents != 0) Greet(event->fd);
    }
  }
}

void DataListener::Greet(int listener) {
  Caller caller{UniqueFd(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK))};
  if (!caller.socket.valid() && (errno == EMFILE || errno == ENFILE)) {
    // The connection stays queued, so pause rather than spin.
    AwaitReadable(stop_.second.fd(), std::chrono::milliseconds(50));
  }
  caller.deadline = Clock::now() + patience_;
  caller.challenge = {RandomBytes()};
  if (!SendAtOnce(caller.socket, caller.challenge)) return;
  if (callers_.size() == kMostCallers) callers_.pop_front();
  callers_.push_back(std::move(caller));
}

bool DataListener::Hear(Caller& caller) {
  const ssize_t count =
      recv(caller.socket.get(), reinterpret_cast<char*>(&caller.claim) + caller.received,
           sizeof caller.claim - caller.received, 0);
  if (count <= 0) return count < 0 && errno == EAGAIN;
  caller.received += count;
  if (caller.received < sizeof caller.claim) return true;
  Admit(caller);
  return false;
}

void DataListener::Admit(Caller& caller) {
  const Claim& claim = caller.claim;
  const std::scoped_lock lock(mutex_);
  const auto found = expectations_.find(claim.connection_id.deployment);
  if (found == expectations_.end()) return;
  Expectation& expectation = *found->second;
  auto proof_by = [&](Prover prover) {
    return Prove(prover, expectation.secret_, caller.challenge, claim);
  };
  if (!SecretsMatch(BytesOf(claim.proof), BytesOf(proof_by(Prover::kDialler))) ||
      !expectation.wanted_.contains(claim.connection_id) ||
      !SendAtOnce(caller.socket, proof_by(Prover::kListener))) {
    return;
  }
  PrepareForData(caller.socket.get());
  expectation.wanted_.erase(claim.connection_id);
  expectation.arrived_[claim.connection_id] = std::move(caller.socket);
  admitted_.notify_all();
}

}  // namespace daglane::daemon
