#include "daemon/node/hardware.h"

#include <sys/sysinfo.h>
#include <sys/utsname.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "core/base/cuda_driver.h"
#include "core/base/gpu_uuid.h"
#include "core/base/limits.h"
#include "core/base/status.h"
#include "core/base/subprocess.h"
#include "core/base/text.h"

namespace daglane::daemon {
namespace {

absl::Status Missing(std::string_view what) { return absl::UnavailableError(what); }

absl::Status NoDevice() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return Missing(visible == nullptr ? "the NVIDIA driver finds none"
                                    : "the NVIDIA driver finds none that CUDA_VISIBLE_DEVICES=" +
                                          Quote(visible) + " allows");
}

absl::Status DriverFailure(int result) {
  return Missing(absl::StrCat("the NVIDIA driver fails with CUDA error ", result));
}

absl::StatusOr<std::string> NameOfGpu(const CudaDriver& driver, int ordinal) {
  int device = 0;
  std::array<char, 16> uuid{};
  // Such as "NVIDIA A100-SXM4-40GB MIG 1g.5gb".
  std::array<char, 256> model{};
  int result = driver.Call("cuDeviceGet", &device, ordinal);
  if (result == 0) result = driver.Call("cuDeviceGetUuid_v2", uuid.data(), device);
  if (result == 0) result = driver.Call("cuDeviceGetName", model.data(), int{model.size()}, device);
  if (result != 0) return DriverFailure(result);
  return FormatGpuUuid(absl::StrContains(model.data(), " MIG ") ? kMigPrefix : kGpuPrefix, uuid);
}

// The driver shows a process only one of the MIG instances that CUDA_VISIBLE_DEVICES lists, but
// each worker can have another. So if it lists nothing else, these are its entries, and otherwise
// none.
std::vector<std::string> ListedMigInstances() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  std::vector<std::string> entries =
      absl::StrSplit(ToUtf8(visible != nullptr ? visible : ""), ',', absl::SkipEmpty());
  return std::ranges::all_of(entries, IsMigInstance) ? entries : std::vector<std::string>();
}

absl::StatusOr<std::vector<std::string>> FindGpus() {
  constexpr int kNoDevice = 100;
  constexpr int kOldestVersion = 12'000;
  const std::optional<CudaDriver> driver = CudaDriver::Load();
  if (!driver) return Missing("the NVIDIA driver is not installed");
  int version = 0;
  int count = 0;
  int result = driver->Call("cuInit", 0U);
  if (result == 0) result = driver->Call("cuDriverGetVersion", &version);
  if (result == 0) result = driver->Call("cuDeviceGetCount", &count);
  if (result == kNoDevice || (result == 0 && count == 0)) return NoDevice();
  if (result != 0) return DriverFailure(result);
  if (version < kOldestVersion)
    return Missing("the NVIDIA driver is older than CUDA 12; install version 525 or later");
  if (std::error_code ignored; !std::filesystem::exists(LibraryPath(kGpuLibrary), ignored))
    return Missing("this Daglane was built without the CUDA 13 Toolkit and NCCL's header");
  std::vector<std::string> names = ListedMigInstances();
  if (!names.empty()) return names;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    ASSIGN_OR_RETURN(names.emplace_back(), NameOfGpu(*driver, ordinal));
  }
  return names;
}

}  // namespace

std::string HostName() {
  utsname host{};
  return uname(&host) == 0 && host.nodename[0] != '\0' ? ToUtf8(host.nodename) : "localhost";
}

uint64_t UsableMemory() {
  struct sysinfo machine{};
  sysinfo(&machine);
  uint64_t bytes = uint64_t{machine.totalram} * machine.mem_unit;
  auto lower = [&](const std::filesystem::path& file) {
    if (uint64_t limit = 0; std::ifstream(file) >> limit) bytes = std::min(bytes, limit);
  };
  std::ifstream groups("/proc/self/cgroup");
  // A line is NUMBER:CONTROLLERS:PATH, and every group above that one has a limit too.
  for (std::string line; std::getline(groups, line);) {
    std::filesystem::path group = line.substr(std::min(line.find(":/"), line.size() - 1) + 1);
    for (bool is_last = false; !is_last; group = group.parent_path()) {
      is_last = !group.has_relative_path();
      if (line.starts_with("0::")) lower("/sys/fs/cgroup" / group.relative_path() / "memory.max");
      if (absl::StrContains(line, ":memory:"))
        lower("/sys/fs/cgroup/memory" / group.relative_path() / "memory.limit_in_bytes");
    }
  }
  return bytes;
}

v1::Cluster LocalCluster(std::string_view name, std::string_view address) {
  v1::Cluster cluster;
  v1::Node& node = *cluster.add_nodes();
  node.set_name(name.empty() ? HostName() : ToUtf8(name));
  node.set_host(HostName());
  node.set_address(ToUtf8(address));
  if (const absl::StatusOr<std::vector<std::string>> gpus = FindGpus(); gpus.ok()) {
    node.mutable_gpus()->Assign(gpus->begin(), gpus->end());
  } else {
    node.set_why_no_gpus(ToUtf8(gpus.status().message()));
  }
  return cluster;
}

}  // namespace daglane::daemon
