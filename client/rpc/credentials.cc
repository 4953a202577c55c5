#include "client/rpc/credentials.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "client/rpc/address.h"
#include "core/base/environment.h"
#include "core/base/file.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace daglane::client {
namespace {

constexpr size_t kShortestToken = 16;
constexpr size_t kLongestToken = 1024;

absl::Status Unusable(std::string_view what, std::string_view path, std::string_view why) {
  return BadArgument("cannot use the ", what, " file ", Quote(path), ": ", why, ".");
}

}  // namespace

absl::StatusOr<std::string> ReadToken(const std::string& path) {
  const absl::StatusOr<std::string> text = ReadFile(path, kLongestToken);
  if (!text.ok()) return Unusable("token", path, text.status().message());
  const std::string_view token = absl::StripAsciiWhitespace(*text);
  if (token.size() < kShortestToken || !std::ranges::all_of(token, absl::ascii_isgraph)) {
    return Unusable(
        "token", path,
        absl::StrCat("a token is at least ", kShortestToken,
                     " ASCII characters without spaces, such as `openssl rand -hex 32` prints"));
  }
  return std::string(token);
}

CredentialFiles CredentialFiles::WithDefaults() const {
  return {token.empty() ? FromEnvironment("DAGLANE_TOKEN_FILE") : token,
          tls_ca.empty() ? FromEnvironment("DAGLANE_TLS_CA") : tls_ca};
}

absl::StatusOr<Credentials> Credentials::Load(const CredentialFiles& given) {
  const CredentialFiles files = given.WithDefaults();
  Credentials credentials;
  if (!files.token.empty()) {
    ASSIGN_OR_RETURN(credentials.token, ReadToken(files.token));
  }
  if (!files.tls_ca.empty()) {
    ASSIGN_OR_RETURN(credentials.tls_ca, ReadPem(files.tls_ca, "certificate authority"));
  }
  return credentials;
}

absl::StatusOr<std::string> ReadPem(const std::string& path, std::string_view what) {
  absl::StatusOr<std::string> text = ReadFile(path, 4 << 20);
  if (!text.ok()) return Unusable(what, path, text.status().message());
  if (!absl::StrContains(*text, "-----BEGIN "))
    return Unusable(what, path, "it is not in PEM format");
  return text;
}

}  // namespace daglane::client
