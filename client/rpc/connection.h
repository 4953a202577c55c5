// The gRPC channels to one daemon, and what every call on them must carry.
#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "client/rpc/address.h"
#include "client/rpc/credentials.h"
#include "client/rpc/methods.h"
#include "core/base/limits.h"

namespace grpc {
class Channel;
class ClientContext;
class Status;
}  // namespace grpc

namespace daglane::client {

// The names of metadata. A daemon marks the statuses that are its own rather than gRPC's.
inline constexpr const char* kTokenKey = "authorization";
inline constexpr std::string_view kTokenPrefix = "Bearer ";
inline constexpr const char* kPeerKey = "daglane-peer";
inline constexpr const char* kCallerKey = "daglane-caller";
inline constexpr const char* kAnsweredKey = "daglane-answered";

// From DAGLANE_PEER_TIMEOUT unless `seconds` is given, or else the default.
absl::StatusOr<std::chrono::milliseconds> PeerTimeout(std::string seconds = "");

// How both ends of a TCP connection notice that the other has fallen silent. On the lane for pings,
// that takes at most `timeout`. The main lane is far more patient. There, a ping may wait behind
// megabytes of a value, and a congested link may drop one packet again and again.
struct Keepalive {
  explicit Keepalive(std::chrono::milliseconds timeout)
      : interval_ms(static_cast<int>(timeout.count() * 3 / 10)),
        answer_ms(static_cast<int>(timeout.count() / 2)) {}

  // Each of these calls `set(name, value)` for each of gRPC's arguments.
  template <class Set>
  void ApplyToClient(rpc::Lane lane, const Set& set) const {
    const int limit_ms = lane == rpc::Lane::kPings ? answer_ms : main_answer_ms();
    Apply(/*packet_ms=*/limit_ms, /*ping_ms=*/limit_ms, set);
  }
  // A server cannot tell a caller's lanes apart. Its limit for packets stays short, since that is
  // how it notices a cut link to a plain gRPC client, which sends no heartbeats.
  template <class Set>
  void ApplyToServer(const Set& set) const {
    Apply(/*packet_ms=*/answer_ms, /*ping_ms=*/main_answer_ms(), set);
  }

  int total_ms() const { return interval_ms + answer_ms; }

  int interval_ms;
  int answer_ms;

 private:
  int main_answer_ms() const { return 24 * answer_ms; }

  template <class Set>
  void Apply(int packet_ms, int ping_ms, const Set& set) const {
    set("grpc.keepalive_time_ms", interval_ms);
    // gRPC gives this to the kernel, as the time for which one packet may go unacknowledged.
    set("grpc.keepalive_timeout_ms", packet_ms);
    set("grpc.http2.ping_timeout_ms", ping_ms);
  }
};

class Heartbeat;

// Copies share the channels. Thread-safe.
class Connection {
 public:
  struct Options {
    // Only TCP needs these two.
    Credentials credentials;
    std::chrono::milliseconds timeout = kDefaultPeerTimeout;
    // The name in the daemon's certificate, if that is not its host.
    std::string tls_name;
    // The caller is a daemon.
    bool is_peer = false;
  };

  // Neither connects until the first call.
  Connection(Address address, const Options& options);
  static absl::StatusOr<Connection> To(std::string_view address, const CredentialFiles& files);

  const Address& address() const { return address_; }
  std::shared_ptr<grpc::Channel> channel(rpc::Lane lane) const;
  // Null unless the daemon is reached over TCP.
  const std::shared_ptr<Heartbeat>& heartbeat() const { return heartbeat_; }

  // Has later calls on the main lane connect anew, since its connection may be as dead as the
  // other.
  void RenewMainChannel() const;

  // The same, whose errors name that node.
  Connection ToNode(std::string_view node) const;

  // Whether calls would fail at once, because the last try to connect did.
  bool is_backing_off() const;

  void Prepare(grpc::ClientContext& context) const;
  // For a call that has finished.
  absl::Status Convert(const grpc::Status& status, const grpc::ClientContext& context) const;
  // The error for a stream that has ended, with that status, while its caller still needed it.
  absl::Status StreamEnded(const absl::Status& status) const;
  // From then on, the error for a daemon that has gone says how to connect again.
  void NoteSession() const;

 private:
  struct Channels;

  // The error for a daemon that gave no answer.
  absl::Status Gone(std::string_view detail) const;

  Address address_;
  // "the daemon at ADDRESS".
  std::string subject_;
  std::string authorization_;
  bool is_peer_;
  std::shared_ptr<Channels> channels_;
  std::shared_ptr<Heartbeat> heartbeat_;
};

}  // namespace daglane::client
