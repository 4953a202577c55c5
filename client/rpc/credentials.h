// What it takes to be let in by a daemon that listens on TCP, and to be sure that it is one.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace daglane::client {

// An empty one is taken from DAGLANE_TOKEN_FILE or DAGLANE_TLS_CA.
struct CredentialFiles {
  CredentialFiles WithDefaults() const;

  std::string token;
  std::string tls_ca;
};

struct Credentials {
  // No error shows any of the token.
  static absl::StatusOr<Credentials> Load(const CredentialFiles& given);

  // Empty if no file was named.
  std::string token;
  // The authorities to trust, as PEM. Without any, there is no TLS.
  std::string tls_ca;
};

absl::StatusOr<std::string> ReadToken(const std::string& path);

// `what` is for errors: "certificate".
absl::StatusOr<std::string> ReadPem(const std::string& path, std::string_view what);

}  // namespace daglane::client
