#include "client/rpc/address.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "core/base/environment.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace daglane::client {
namespace {

constexpr size_t kLongestSocketPath = 107;

absl::StatusOr<Address> AtPath(std::string path) {
  if (path.size() > kLongestSocketPath) {
    return BadArgument("the socket's path ", Quote(path), " is longer than the ",
                       kLongestSocketPath, " bytes that Linux allows.");
  }
  if (path.find(',') != std::string::npos) {
    return BadArgument("the socket's path ", Quote(path),
                       " has a comma, which gRPC takes for a list.");
  }
  return Address{.path = std::move(path)};
}

absl::StatusOr<Address> DefaultAddress() {
  const std::string runtime = FromEnvironment("XDG_RUNTIME_DIR");
  const std::string folder =
      runtime.starts_with('/') ? runtime + "/daglane" : absl::StrCat("/tmp/daglane-", geteuid());
  RETURN_IF_ERROR(MakeOwnFolder(folder));
  return AtPath(folder + "/daemon.sock");
}

std::optional<Address> ParseHostAndPort(std::string_view text) {
  const size_t colon = text.rfind(':');
  if (colon == std::string_view::npos) return std::nullopt;
  Address address;
  const auto [end, error] = std::from_chars(text.begin() + colon + 1, text.end(), address.port);
  std::string_view host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  auto allowed = [&](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '_' || (bracketed && c == ':');
  };
  if (error != std::errc() || end != text.end() || host.empty() ||
      !std::ranges::all_of(host, allowed)) {
    return std::nullopt;
  }
  address.host = host;
  return address;
}

}  // namespace

bool IsOwnFolder(const std::string& folder) {
  struct stat facts{};
  return lstat(folder.c_str(), &facts) == 0 && S_ISDIR(facts.st_mode) &&
         facts.st_uid == geteuid() && (facts.st_mode & 077) == 0;
}

absl::Status MakeOwnFolder(const std::string& folder) {
  if (mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST)
    return SystemError("cannot make " + folder);
  if (!IsOwnFolder(folder))
    return absl::PermissionDeniedError(folder + " must be a folder that only you can use");
  return absl::OkStatus();
}

absl::StatusOr<Address> Address::Parse(std::string_view text) {
  if (text == kDefaultAddress) return DefaultAddress();
  if (std::string_view rest = text; absl::ConsumePrefix(&rest, "unix:") && !rest.empty()) {
    if (rest.starts_with("///")) rest.remove_prefix(2);
    std::error_code error;
    std::string path = std::filesystem::absolute(rest, error).string();
    if (!error) return AtPath(std::move(path));
  }
  if (std::optional<Address> address = ParseHostAndPort(text)) return *std::move(address);
  return BadArgument("cannot use the address ", Quote(text),
                     ": write unix:PATH, HOST:PORT or 'default'.");
}

std::string Address::ToString() const {
  if (!is_tcp()) return "unix:" + path;
  return absl::StrCat(host.find(':') == std::string::npos ? host : "[" + host + "]", ":", port);
}

std::string Address::GrpcTarget() const {
  if (is_tcp()) return "dns:///" + ToString();
  // It is a URI, in which '%', '?' and '#' would mean something.
  std::string target = "unix:";
  for (const char c : path) {
    target += absl::ascii_isalnum(c) || c == '/' ? std::string(1, c) : absl::StrFormat("%%%02X", c);
  }
  return target;
}

}  // namespace daglane::client
