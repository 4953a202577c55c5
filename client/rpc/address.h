// Where a daemon listens.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace daglane::client {

// The address of the socket on which `daglaned` listens unless it is told otherwise.
inline constexpr std::string_view kDefaultAddress = "default";

// Whether it is a folder in which nobody else can have put anything.
bool IsOwnFolder(const std::string& folder);
// Makes the folder if need be, and checks that.
absl::Status MakeOwnFolder(const std::string& folder);

struct Address {
  // "unix:PATH", "default" or "HOST:PORT", where an IPv6 host is in brackets.
  static absl::StatusOr<Address> Parse(std::string_view text);

  bool is_tcp() const { return path.empty(); }
  // Whether, for listening, it stands for every interface.
  bool is_wildcard() const { return host == "0.0.0.0" || host == "::"; }

  std::string ToString() const;
  // As gRPC names it.
  std::string GrpcTarget() const;

  // Absolute.
  std::string path;
  std::string host;
  uint16_t port = 0;
};

}  // namespace daglane::client
