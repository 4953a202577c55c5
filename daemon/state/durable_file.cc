#include "daemon/state/durable_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>

#include "core/base/crypto.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace daglane::daemon {
namespace {

absl::Status SyncFolderOf(const std::filesystem::path& path) {
  const std::string what = "cannot write " + Quote(path.parent_path().string());
  ASSIGN_OR_RETURN(const UniqueFd folder,
                   OwnFd(open(path.parent_path().c_str(), O_RDONLY | O_CLOEXEC), what));
  return fsync(folder.get()) == 0 ? absl::OkStatus() : SystemError(what);
}

}  // namespace

absl::StatusOr<DurableFile> DurableFile::Create(std::filesystem::path path) {
  std::filesystem::path draft = path.parent_path() / absl::StrCat(RandomId(), kDraftEnding);
  ASSIGN_OR_RETURN(UniqueFd file,
                   OwnFd(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600),
                         "cannot write to " + Quote(path.parent_path().string())));
  return DurableFile(std::move(path), std::move(draft), std::move(file));
}

DurableFile::~DurableFile() {
  if (file_.valid()) unlink(draft_.c_str());
}

absl::Status DurableFile::Failure() const {
  return SystemError("cannot write to " + Quote(path_.parent_path().string()));
}

absl::Status DurableFile::Append(std::string_view bytes) const {
  return WriteAll(file_.get(), bytes) ? absl::OkStatus() : Failure();
}

absl::Status DurableFile::Finish() {
  if (fsync(file_.get()) != 0 || std::rename(draft_.c_str(), path_.c_str()) != 0) return Failure();
  file_ = {};
  return SyncFolderOf(path_);
}

absl::Status RemoveDurably(const std::filesystem::path& path) {
  if (unlink(path.c_str()) != 0 && errno != ENOENT)
    return SystemError("cannot remove " + Quote(path.string()));
  return SyncFolderOf(path);
}

absl::Status MakeFolderDurably(const std::filesystem::path& folder) {
  if (std::error_code ignored; std::filesystem::is_directory(folder, ignored))
    return absl::OkStatus();
  RETURN_IF_ERROR(MakeFolderDurably(folder.parent_path()));
  if (mkdir(folder.c_str(), 0700) != 0)
    return SystemError("cannot make the folder " + Quote(folder.string()));
  return SyncFolderOf(folder);
}

}  // namespace daglane::daemon
