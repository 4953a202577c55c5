// daglaned's command line.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "client/rpc/credentials.h"
#include "daemon/base/log.h"

namespace daglane::daemon {

struct Flags {
  // Returns the status with which to exit instead, once it has printed the help or a mistake.
  static std::variant<Flags, int> Parse(int argc, char** argv);

  std::vector<std::string> listen;
  std::string node;
  std::map<std::string, std::string> labels;
  std::string address_file;
  std::string state_dir;

  std::string cluster_file;
  std::string peers;
  uint16_t first_port = 0;
  uint16_t data_port = 0;
  std::string peer_timeout;
  std::string cache_dir;
  std::optional<uint64_t> cache_size;

  client::CredentialFiles credentials;
  std::string execute_token_file;
  std::string tls_cert;
  std::string tls_key;
  bool allow_plaintext = false;

  std::optional<uint64_t> shm_budget;
  double grace_seconds = 10;
  std::optional<int> data_threads;
  std::string metrics;
  LogLevel log_level = LogLevel::kInfo;
  LogFormat log_format = LogFormat::kText;

  bool exit_with_stdin = false;
  bool is_private = false;
};

}  // namespace daglane::daemon
