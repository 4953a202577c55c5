#include "client/rpc/private_address.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "client/rpc/address.h"
#include "core/base/environment.h"
#include "core/base/status.h"

namespace daglane::client {
namespace {

constexpr std::string_view kFolderPrefix = "daglane-";
constexpr std::string_view kRandomPart = "XXXXXX";

std::string FolderPatternIn(std::string_view parent) {
  return absl::StrCat(parent, "/", kFolderPrefix, kRandomPart);
}

std::string ParentOfFolders() {
  std::string preferred = FromEnvironment("TMPDIR");
  const bool is_usable = preferred.starts_with('/') &&
                         access(preferred.c_str(), W_OK | X_OK) == 0 &&
                         Address::Parse(PrivateAddress(FolderPatternIn(preferred))).ok();
  return is_usable ? preferred : "/tmp";
}

}  // namespace

absl::StatusOr<std::string> MakePrivateFolder() {
  const std::string parent = ParentOfFolders();
  std::string folder = FolderPatternIn(parent);
  if (mkdtemp(folder.data()) == nullptr) return SystemError("cannot make a folder in " + parent);
  return folder;
}

std::string PrivateAddress(const std::string& folder) { return "unix:" + folder + "/daemon.sock"; }

std::vector<std::string> ListPrivateAddresses() {
  std::vector<std::string> addresses;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(ParentOfFolders(), ignored)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(kFolderPrefix) &&
        name.size() == kFolderPrefix.size() + kRandomPart.size() && IsOwnFolder(entry.path()))
      addresses.push_back(PrivateAddress(entry.path()));
  }
  std::ranges::sort(addresses);
  return addresses;
}

}  // namespace daglane::client
