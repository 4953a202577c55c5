#include "daemon/data/dialer.h"

#include <algorithm>
#include <cerrno>
#include <cstring>

namespace daglane::daemon {
namespace {

constexpr size_t kBatch = 32;

struct Handshake {
  UniqueFd socket;
  Challenge challenge{};
  Claim claim{};
};

absl::StatusOr<UniqueFd> BeginConnecting(const SocketAddress& address) {
  ASSIGN_OR_RETURN(UniqueFd fd, OwnFd(socket(address.storage.ss_family,
                                             SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
                                      "cannot create a socket"));
  if (connect(fd.get(), address.get(), address.size) != 0 && errno != EINPROGRESS)
    return absl::UnavailableError(std::strerror(errno));
  return fd;
}

// Each step is taken on all of them before the next, so a batch costs the round trips of one.
Async<absl::StatusOr<DataConnections>> DialBatch(const SocketAddress& address,
                                                 std::span<const ConnectionId> connections,
                                                 std::string_view secret,
                                                 Clock::duration patience) {
  std::vector<Handshake> handshakes;
  for (const ConnectionId& connection_id : connections) {
    CO_ASSIGN_OR_RETURN(UniqueFd socket, BeginConnecting(address));
    handshakes.push_back({.socket = std::move(socket), .claim = {connection_id, RandomBytes()}});
  }
  for (Handshake& each : handshakes) {
    CO_RETURN_IF_ERROR(co_await ReceiveWhole(each.socket.get(), each.challenge, patience));
    each.claim.proof = Prove(Prover::kDialler, secret, each.challenge, each.claim);
    CO_RETURN_IF_ERROR(SendAtOnce(each.socket.get(), each.claim));
  }
  DataConnections made;
  for (Handshake& each : handshakes) {
    Digest proof{};
    CO_RETURN_IF_ERROR(co_await ReceiveWhole(each.socket.get(), proof, patience));
    const Digest expected = Prove(Prover::kListener, secret, each.challenge, each.claim);
    if (!SecretsMatch(BytesOf(proof), BytesOf(expected)))
      co_return absl::UnavailableError("what answers there does not know the graph's secret");
    PrepareForData(each.socket.get());
    made[each.claim.connection_id] = std::move(each.socket);
  }
  co_return made;
}

}  // namespace

Async<absl::StatusOr<DataConnections>> Dial(std::span<const SocketAddress> addresses,
                                            std::span<const ConnectionId> connections,
                                            std::string_view secret, Clock::duration patience) {
  DataConnections made;
  for (auto address = addresses.begin(); !connections.empty();) {
    const size_t count = std::min(kBatch, connections.size());
    absl::StatusOr<DataConnections> batch =
        co_await DialBatch(*address, connections.first(count), secret, patience);
    if (batch.ok()) {
      made.merge(*batch);
      connections = connections.subspan(count);
    } else if (!made.empty() || ++address == addresses.end()) {
      co_return batch.status();
    }
  }
  co_return made;
}

}  // namespace daglane::daemon
