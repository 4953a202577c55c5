#include "client/rpc/connection.h"

#include <unistd.h>

#include <grpcpp/client_context.h>
#include <grpcpp/create_channel.h>

#include <array>
#include <atomic>
#include <cmath>

#include "absl/strings/numbers.h"
#include "client/rpc/heartbeat.h"
#include "client/rpc/reconnect_advice.h"
#include "core/base/duration.h"
#include "core/base/environment.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace daglane::client {
namespace {

std::shared_ptr<grpc::Channel> MakeChannel(const Address& address,
                                           const Connection::Options& options, rpc::Lane lane) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // Clients in one process must not share a connection, or its back-off.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  std::shared_ptr<grpc::ChannelCredentials> security = grpc::InsecureChannelCredentials();
  if (address.is_tcp()) {
    const Keepalive keepalive(options.timeout);
    keepalive.ApplyToClient(lane,
                            [&](const char* name, int value) { arguments.SetInt(name, value); });
    // Despite its name, this is how long one try to connect may take.
    arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, keepalive.total_ms());
    arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
    const Credentials& credentials = options.credentials;
    if (!credentials.tls_ca.empty()) {
      security = grpc::SslCredentials({.pem_root_certs = credentials.tls_ca});
      if (!options.tls_name.empty()) arguments.SetSslTargetNameOverride(options.tls_name);
    }
  } else {
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
    arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, "localhost");
  }
  return grpc::CreateCustomChannel(address.GrpcTarget(), security, arguments);
}

}  // namespace

absl::StatusOr<std::chrono::milliseconds> PeerTimeout(std::string seconds) {
  if (seconds.empty()) seconds = FromEnvironment("DAGLANE_PEER_TIMEOUT");
  if (seconds.empty()) return kDefaultPeerTimeout;
  if (double number = 0;
      absl::SimpleAtod(DurationToSeconds(seconds), &number) && number >= 1 && number <= 86'400)
    return std::chrono::milliseconds(std::lround(number * 1000));
  return BadArgument("a peer timeout is from 1 to 86400 seconds, not ", Quote(seconds), ".");
}

struct Connection::Channels {
  Channels(const Address& address, Options settings)
      : options(std::move(settings)),
        main(MakeChannel(address, options, rpc::Lane::kMain)),
        pings(address.is_tcp() ? MakeChannel(address, options, rpc::Lane::kPings) : main) {}

  const Options options;
  std::atomic<bool> has_session = false;
  absl::Mutex mutex;
  std::shared_ptr<grpc::Channel> main ABSL_GUARDED_BY(mutex);
  const std::shared_ptr<grpc::Channel> pings;
};

Connection::Connection(Address address, const Options& options)
    : address_(std::move(address)),
      subject_("the daemon at " + Printable(address_.ToString())),
      is_peer_(options.is_peer),
      channels_(std::make_shared<Channels>(address_, options)) {
  if (!address_.is_tcp()) return;
  const std::string& token = options.credentials.token;
  if (!token.empty()) authorization_ = absl::StrCat(kTokenPrefix, token);
  heartbeat_ = std::make_shared<Heartbeat>(Keepalive(options.timeout));
}

std::shared_ptr<grpc::Channel> Connection::channel(rpc::Lane lane) const {
  const absl::MutexLock lock(channels_->mutex);
  return lane == rpc::Lane::kMain ? channels_->main : channels_->pings;
}

void Connection::RenewMainChannel() const {
  if (!address_.is_tcp()) return;
  std::shared_ptr<grpc::Channel> renewed =
      MakeChannel(address_, channels_->options, rpc::Lane::kMain);
  const absl::MutexLock lock(channels_->mutex);
  channels_->main.swap(renewed);
}

absl::StatusOr<Connection> Connection::To(std::string_view address, const CredentialFiles& files) {
  ASSIGN_OR_RETURN(Address parsed, Address::Parse(address));
  Options options;
  if (parsed.is_tcp()) {
    ASSIGN_OR_RETURN(options.credentials, Credentials::Load(files));
    ASSIGN_OR_RETURN(options.timeout, PeerTimeout());
  }
  return Connection(std::move(parsed), options);
}

Connection Connection::ToNode(std::string_view node) const {
  Connection named = *this;
  named.subject_ = absl::StrCat("the daemon of node ", Quote(node), " at ", address_.ToString());
  return named;
}

bool Connection::is_backing_off() const {
  return std::ranges::any_of(std::array{rpc::Lane::kMain, rpc::Lane::kPings}, [&](rpc::Lane lane) {
    return channel(lane)->GetState(/*try_to_connect=*/false) == GRPC_CHANNEL_TRANSIENT_FAILURE;
  });
}

void Connection::Prepare(grpc::ClientContext& context) const {
  if (!authorization_.empty()) context.AddMetadata(kTokenKey, authorization_);
  if (heartbeat_ != nullptr) context.AddMetadata(kCallerKey, heartbeat_->caller());
  if (is_peer_) context.AddMetadata(kPeerKey, std::string(kPeerProtocol));
}

absl::Status Connection::Convert(const grpc::Status& status,
                                 const grpc::ClientContext& context) const {
  if (status.ok() || context.GetServerTrailingMetadata().contains(kAnsweredKey))
    return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
  switch (status.error_code()) {
    case grpc::UNAUTHENTICATED:
      return absl::UnavailableError(
          subject_ + (authorization_.empty()
                          ? " needs a token. Name its file in --token-file or DAGLANE_TOKEN_FILE."
                          : " refused the token."));
    case grpc::PERMISSION_DENIED:
      return absl::UnavailableError(subject_ + " refused: " + status.error_message());
    case grpc::UNIMPLEMENTED:
      return absl::UnavailableError(
          absl::StrCat(subject_, " is not one that Daglane ", kVersion, " can work with."));
    case grpc::RESOURCE_EXHAUSTED:
      return absl::ResourceExhaustedError(status.error_message());
    case grpc::CANCELLED:
      return Gone("it ended the stream");
    default:
      if (!address_.is_tcp() && access(address_.path.c_str(), F_OK) != 0 && errno == ENOENT)
        return Gone("its socket does not exist");
      return Gone(status.error_message());
  }
}

absl::Status Connection::StreamEnded(const absl::Status& status) const {
  return status.ok() ? Gone("it ended the stream") : status;
}

void Connection::NoteSession() const { channels_->has_session = true; }

absl::Status Connection::Gone(std::string_view detail) const {
  return absl::UnavailableError(
      absl::StrCat(subject_, " is not there, or has stopped answering (", detail, ")",
                   channels_->has_session ? absl::StrCat(".", kReconnectAdvice) : ""));
}

}  // namespace daglane::client
