// The three GPUs that these tests run on.
//
// They are stand-ins, unless DAGLANE_TEST_GPUS names real ones, with spaces between. If they are
// fewer than three, several share one, each under a host name of its own so that NCCL accepts it.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <iterator>
#include <map>
#include <sstream>
#include <string>
#include <vector>

namespace daglane::testing {

inline bool OnStandIns() { return std::getenv("DAGLANE_TEST_GPUS") == nullptr; }

inline std::string StandInFolder() { return std::filesystem::absolute("tests/gpu/standin"); }

// What a process on that GPU must add to this one's environment.
inline std::map<std::string, std::string> EnvironmentOf(int gpu) {
  const char* found = std::getenv("LD_LIBRARY_PATH");
  const std::string path = found != nullptr ? found : "";
  if (OnStandIns()) {
    return {{"LD_LIBRARY_PATH", StandInFolder() + ":" + path},
            {"CUDA_VISIBLE_DEVICES", std::to_string(gpu)}};
  }
  std::istringstream names(std::getenv("DAGLANE_TEST_GPUS"));
  const std::vector<std::string> cards(std::istream_iterator<std::string>(names), {});
  std::map<std::string, std::string> environment = {
      {"LD_LIBRARY_PATH", path}, {"CUDA_VISIBLE_DEVICES", cards[gpu % cards.size()]}};
  if (cards.size() < 3) {
    environment.insert({{"NCCL_HOSTID", "gpu" + std::to_string(gpu)},
                        {"NCCL_SOCKET_IFNAME", "lo"},
                        {"NCCL_IB_DISABLE", "1"}});
  }
  return environment;
}

}  // namespace daglane::testing
