// The commands of `daglane`, apart from the parsing of their flags.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "client/rpc/credentials.h"
#include "client/trace/tracer.h"

namespace daglane::cli {

struct Flags {
  // A graph file, the name of a graph or an actor, or a shell.
  std::string target;
  // If it is empty, a command either starts a private daemon or calls FindDaemons.
  std::string address;
  client::CredentialFiles credentials;
  bool json = false;

  std::vector<std::string> inputs;
  std::string inputs_file;
  int64_t repeat = 1;
  std::string output_dir;
  std::optional<double> deadline_seconds;

  std::string trace_file;
  double trace_seconds = 5;
  double interval_seconds = 1;
  // Of screens, or 0 for no end.
  int64_t count = 0;

  std::string cluster_file;
  std::string format = "text";

  bool kill_actors = false;
  std::string name;
  bool replace = false;
  std::optional<double> drain_seconds;
  bool follow = false;
  bool times = false;
  double wait_seconds = 0;
};

// In execute.cc.
absl::Status Run(const Flags& flags);
absl::Status Exec(const Flags& flags);

// In plan.cc.
absl::Status Plan(const Flags& flags);

// In calibrate.cc.
absl::Status Calibrate(const Flags& flags);

// In watch.cc.
absl::Status Top(const Flags& flags);
absl::Status Trace(const Flags& flags);
absl::Status FinishTrace(client::Tracer& tracer);

// In logs.cc.
absl::Status Logs(const Flags& flags);

// In debug.cc.
absl::Status Stack(const Flags& flags);
absl::Status Debug(const Flags& flags);

// In doctor.cc.
absl::Status RunDoctor(const Flags& flags);

// In manage.cc.
absl::Status Submit(const Flags& flags);
absl::Status Teardown(const Flags& flags);
absl::Status List(const Flags& flags);
absl::Status Describe(const Flags& flags);

absl::Status Ping(const Flags& flags);
absl::Status Nodes(const Flags& flags);

}  // namespace daglane::cli
