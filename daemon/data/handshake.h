// How the two daemons on a data connection prove that they know their graph's secret.
//
//   listener  Challenge
//   dialler   Claim
//   listener  a Digest that confirms it
//
// Each proof covers both nonces, so none can be replayed. Every message has a fixed size, so
// nothing from a stranger is ever parsed, and no worker sees the socket before both proofs hold.
#pragma once

#include <compare>
#include <cstdint>
#include <map>

#include "absl/strings/str_cat.h"
#include "core/base/crypto.h"
#include "core/base/file.h"

namespace daglane::daemon {

// Names one connection.
struct ConnectionId {
  enum Lane : uint32_t {
    kValues,
    // For a Route's link.
    kLink,
  };

  auto operator<=>(const ConnectionId&) const = default;

  uint32_t deployment;
  int32_t channel;
  Lane lane;
};

using DataConnections = std::map<ConnectionId, UniqueFd>;

struct Challenge {
  Digest nonce;
};

struct Claim {
  ConnectionId connection_id;
  Digest nonce;
  Digest proof;
};

enum class Prover : char { kDialler = 'd', kListener = 'l' };

inline Digest Prove(Prover prover, std::string_view secret, const Challenge& challenge,
                    const Claim& claim) {
  const std::string_view connection_id(reinterpret_cast<const char*>(&claim.connection_id),
                                       sizeof claim.connection_id);
  return Sign(secret, absl::StrCat(std::string(1, static_cast<char>(prover)), connection_id,
                                   BytesOf(challenge.nonce), BytesOf(claim.nonce)));
}

// The pre-shared key with which the two processes that get a connection speak TLS on it.
inline std::string TlsKeyOf(std::string_view secret, const ConnectionId& connection) {
  const std::string_view name(reinterpret_cast<const char*>(&connection), sizeof connection);
  return std::string(BytesOf(Sign(secret, absl::StrCat("k", name))));
}

}  // namespace daglane::daemon
