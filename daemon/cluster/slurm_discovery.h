// What a daemon that srun started learns from its job step.
#pragma once

#include <string>
#include <vector>

#include "daemon/cluster/discovery.h"

namespace daglane::daemon {

// How many nodes the step has, or 0 if this process is in none.
int SlurmStepSize();

struct SlurmStep {
  // The first node listens on `first_port`, and each other on the next, so that nodes may share a
  // machine. If it is 0, the job's number decides, so that jobs may.
  static absl::StatusOr<SlurmStep> Find(uint16_t first_port);

  std::string own_name;
  std::vector<Member> members;
};

}  // namespace daglane::daemon
