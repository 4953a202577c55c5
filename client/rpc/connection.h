// A gRPC channel to one daemon, and what every call on it must carry.
#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "client/rpc/address.h"
#include "client/rpc/credentials.h"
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
inline constexpr const char* kAnsweredKey = "daglane-answered";

// From DAGLANE_PEER_TIMEOUT unless `seconds` is given, or else the default.
absl::StatusOr<std::chrono::milliseconds> PeerTimeout(std::string seconds = "");

// How both ends of a TCP connection notice within `timeout` that the other has fallen silent.
struct Keepalive {
  explicit Keepalive(std::chrono::milliseconds timeout)
      : interval_ms(static_cast<int>(timeout.count() * 3 / 10)),
        answer_ms(static_cast<int>(timeout.count() / 2)) {}

  // Calls `set(name, value)` for each of gRPC's arguments.
  template <class Set>
  void Apply(const Set& set) const {
    set("grpc.keepalive_time_ms", interval_ms);
    set("grpc.keepalive_timeout_ms", answer_ms);
    set("grpc.http2.ping_timeout_ms", answer_ms);
  }

  int total_ms() const { return interval_ms + answer_ms; }

  int interval_ms;
  int answer_ms;
};

// Copies share the channel.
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
  const std::shared_ptr<grpc::Channel>& channel() const { return channel_; }

  // The same, whose errors name that node.
  Connection ToNode(std::string_view node) const;

  // Whether calls would fail at once, because the last try to connect did.
  bool is_backing_off() const;

  void Prepare(grpc::ClientContext& context) const;
  // For a call that has finished.
  absl::Status Convert(const grpc::Status& status, const grpc::ClientContext& context) const;
  // The error for a stream that has ended, with that status, while its caller still needed it.
  absl::Status StreamEnded(const absl::Status& status) const {
    return status.ok() ? Gone("it ended the stream") : status;
  }

 private:
  // The error for a daemon that gave no answer.
  absl::Status Gone(std::string_view detail) const;

  Address address_;
  // "the daemon at ADDRESS".
  std::string subject_;
  std::string authorization_;
  bool is_peer_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace daglane::client
