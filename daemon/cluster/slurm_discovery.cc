#include "daemon/cluster/slurm_discovery.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/base/environment.h"
#include "core/base/status.h"
#include "core/base/subprocess.h"
#include "core/base/text.h"

namespace daglane::daemon {
namespace {

uint32_t NumberFromEnvironment(const char* name) {
  uint32_t number = 0;
  return absl::SimpleAtoi(FromEnvironment(name), &number) ? number : 0;
}

absl::StatusOr<std::string> DescribeNodes(const std::string& list) {
  ASSIGN_OR_RETURN(const std::string scontrol, FindProgram("scontrol"));
  absl::StatusOr<std::string> text = CaptureOutput({scontrol, "--oneliner", "show", "node", list});
  return text.ok() ? text : Within("`scontrol show node` failed", text.status());
}

std::string FieldOf(std::string_view line, std::string_view prefix) {
  for (std::string_view word : absl::StrSplit(line, ' ')) {
    if (absl::ConsumePrefix(&word, prefix)) return std::string(word);
  }
  return "";
}

}  // namespace

int SlurmStepSize() { return static_cast<int>(NumberFromEnvironment("SLURM_STEP_NUM_NODES")); }

absl::StatusOr<SlurmStep> SlurmStep::Find(uint16_t first_port) {
  if (NumberFromEnvironment("SLURM_STEP_NUM_TASKS") !=
      NumberFromEnvironment("SLURM_STEP_NUM_NODES"))
    return BadArgument("each node needs one daemon, so give srun --ntasks-per-node=1.");
  // These stay below the ports that Linux hands out by itself, and consecutive jobs get distant
  // ones.
  uint64_t port = first_port != 0
                      ? first_port
                      : 10'000 + (uint64_t{NumberFromEnvironment("SLURM_JOB_ID")} * 997 % 18'000);
  ASSIGN_OR_RETURN(const std::string text, DescribeNodes(FromEnvironment("SLURM_STEP_NODELIST")));
  SlurmStep step{.own_name = FromEnvironment("SLURMD_NODENAME")};
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    if (!line.starts_with("NodeName=")) continue;
    if (!std::in_range<uint16_t>(port))
      return BadArgument("--first-port leaves too few ports for the nodes.");
    const client::Address address{.host = FieldOf(line, "NodeAddr="),
                                  .port = static_cast<uint16_t>(port++)};
    step.members.push_back({FieldOf(line, "NodeName="), address.ToString()});
  }
  return step;
}

}  // namespace daglane::daemon
