#include "client/rpc/connection.h"

#include <grpcpp/client_context.h>
#include <grpcpp/create_channel.h>

#include <cmath>

#include "absl/strings/numbers.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace daglane::client {

absl::StatusOr<std::chrono::milliseconds> PeerTimeout(std::string seconds) {
  if (seconds.empty()) seconds = FromEnvironment("DAGLANE_PEER_TIMEOUT");
  if (seconds.empty()) return kDefaultPeerTimeout;
  if (double number = 0; absl::SimpleAtod(seconds, &number) && number >= 1 && number <= 86'400)
    return std::chrono::milliseconds(std::lround(number * 1000));
  return BadArgument("a peer timeout is from 1 to 86400 seconds, not ", Quote(seconds), ".");
}

Connection::Connection(Address address, const Options& options)
    : address_(std::move(address)),
      subject_("the daemon at " + Printable(address_.ToString())),
      is_peer_(options.is_peer) {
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
  if (address_.is_tcp()) {
    const Keepalive keepalive(options.timeout);
    keepalive.Apply([&](const char* name, int value) { arguments.SetInt(name, value); });
    // Despite its name, this is how long one try to connect may take.
    arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, keepalive.total_ms());
    arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
    const Credentials& credentials = options.credentials;
    if (!credentials.token.empty()) authorization_ = absl::StrCat(kTokenPrefix, credentials.token);
    if (!credentials.tls_ca.empty()) {
      security = grpc::SslCredentials({.pem_root_certs = credentials.tls_ca});
      if (!options.tls_name.empty()) arguments.SetSslTargetNameOverride(options.tls_name);
    }
  } else {
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
    arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, "localhost");
  }
  channel_ = grpc::CreateCustomChannel(address_.GrpcTarget(), security, arguments);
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
  return channel_->GetState(/*try_to_connect=*/false) == GRPC_CHANNEL_TRANSIENT_FAILURE;
}

void Connection::Prepare(grpc::ClientContext& context) const {
  if (!authorization_.empty()) context.AddMetadata(kTokenKey, authorization_);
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
    case grpc::UNIMPLEMENTED:
      return absl::UnavailableError(
          absl::StrCat(subject_, " is not one that Daglane ", kVersion, " can work with."));
    case grpc::RESOURCE_EXHAUSTED:
      return absl::ResourceExhaustedError(status.error_message());
    case grpc::CANCELLED:
      return Gone("it ended the stream");
    default:
      return Gone(status.error_message());
  }
}

absl::Status Connection::Gone(std::string_view detail) const {
  return absl::UnavailableError(
      absl::StrCat(subject_, " is not there, or has stopped answering (", detail, ")"));
}

}  // namespace daglane::client
