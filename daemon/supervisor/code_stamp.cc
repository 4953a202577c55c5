#include "daemon/supervisor/code_stamp.h"

#include <sys/stat.h>

#include <ranges>
#include <tuple>

#include "client/rpc/file_manifest.h"

namespace daglane::daemon {
namespace {

// All zeros if it is not there.
struct stat FactsOf(const std::string& path) {
  struct stat facts{};
  stat(path.c_str(), &facts);
  return facts;
}

}  // namespace

CodeStamp CodeStamp::Of(const v1::ActorDef& actor) {
  CodeStamp stamp;
  clock_gettime(CLOCK_REALTIME, &stamp.time_);
  stamp.inode_ = FactsOf(client::CodeFile(actor)).st_ino;
  return stamp;
}

std::string CodeStamp::FindChangedFile(const v1::ActorDef& actor) const {
  std::string code = client::CodeFile(actor);
  if (FactsOf(code).st_ino != inode_) return code;
  client::FileManifest manifest;
  manifest.AddFilesOf(actor).IgnoreError();
  for (const std::string& file : std::views::values(manifest.files())) {
    if (file != code && !file.ends_with(".py") && !file.ends_with(".so")) continue;
    // A copy in the cache is linked anew for each user, which changes only its status.
    const struct stat facts = FactsOf(file);
    const timespec changed = facts.st_nlink > 1 ? facts.st_mtim : facts.st_ctim;
    if (std::tie(changed.tv_sec, changed.tv_nsec) > std::tie(time_.tv_sec, time_.tv_nsec))
      return file;
  }
  return {};
}

}  // namespace daglane::daemon
