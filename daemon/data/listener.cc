#include "daemon/data/listener.h"

namespace daglane::daemon {
namespace {

constexpr size_t kMostUnproven = 1024;

}  // namespace

DataListener::Expectation::Expectation(DataListener& listener, uint32_t deployment,
                                       std::string secret, std::set<ConnectionId> wanted)
    : listener_(listener),
      deployment_(deployment),
      secret_(std::move(secret)),
      wanted_(std::move(wanted)) {
  listener_.expectations_[deployment_] = this;
}

DataListener::Expectation::~Expectation() { listener_.expectations_.erase(deployment_); }

Async<DataConnections> DataListener::Expectation::Await() {
  co_await admitted_.Until([this] { return wanted_.empty(); });
  co_return std::move(arrived_);
}

absl::StatusOr<std::unique_ptr<DataListener>> DataListener::Open(client::Address address,
                                                                 Clock::duration patience) {
  ASSIGN_OR_RETURN(std::vector<UniqueFd> sockets, ListenOn(address));
  std::unique_ptr<DataListener> listener(new DataListener(address.port, patience));
  for (UniqueFd& socket : sockets)
    listener->scope_.Spawn(listener->AcceptCallers(std::move(socket)));
  return listener;
}

Async<> DataListener::AcceptCallers(UniqueFd listener) {
  DescriptorWatch watch(listener.get());
  while (true) {
    UniqueFd socket = co_await Accept(listener.get(), watch);
    // The oldest caller's coroutine ends when it finds its socket shut down.
    if (unproven_.size() == kMostUnproven)
      shutdown(unproven_.extract(unproven_.begin()).mapped(), SHUT_RDWR);
    scope_.Spawn(Authenticate(std::move(socket)));
  }
}

Async<> DataListener::Authenticate(UniqueFd socket) {
  const Challenge challenge{RandomBytes()};
  if (!SendAtOnce(socket.get(), challenge).ok()) co_return;
  const uint64_t number = num_callers_++;
  unproven_[number] = socket.get();
  Claim claim{};
  const absl::Status received = co_await ReceiveWhole(socket.get(), claim, patience_);
  if (unproven_.erase(number) != 0 && received.ok()) Admit(std::move(socket), challenge, claim);
}

void DataListener::Admit(UniqueFd socket, const Challenge& challenge, const Claim& claim) {
  const auto found = expectations_.find(claim.connection_id.deployment);
  if (found == expectations_.end()) return;
  Expectation& expectation = *found->second;
  auto proof_by = [&](Prover prover) {
    return Prove(prover, expectation.secret_, challenge, claim);
  };
  if (!SecretsMatch(BytesOf(claim.proof), BytesOf(proof_by(Prover::kDialler))) ||
      !expectation.wanted_.contains(claim.connection_id) ||
      !SendAtOnce(socket.get(), proof_by(Prover::kListener)).ok()) {
    return;
  }
  PrepareForData(socket.get());
  expectation.wanted_.erase(claim.connection_id);
  expectation.arrived_[claim.connection_id] = std::move(socket);
  expectation.admitted_.NotifyAll();
}

}  // namespace daglane::daemon
