#include "client/rpc/file_manifest.h"

#include <sys/stat.h>

#include <algorithm>
#include <ctime>
#include <fstream>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_split.h"
#include "client/rpc/address.h"
#include "client/rpc/chunked_payload.h"
#include "core/base/cancellation.h"
#include "core/base/code_reference.h"
#include "core/base/environment.h"
#include "core/base/file.h"
#include "core/base/text.h"

namespace daglane::client {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostFiles = 100'000;

bool LiesIn(const std::set<std::string>& folders, fs::path path) {
  for (; path.has_relative_path(); path = path.parent_path()) {
    if (folders.contains(path)) return true;
  }
  return folders.contains("/");
}

bool IsSource(const fs::path& file) { return file.extension() == ".py"; }

bool IsWanted(const std::string& folder_name, FileManifest::Contents contents) {
  if (folder_name == ".git" || folder_name == "__pycache__") return false;
  if (contents == FileManifest::Contents::kEverything) return true;
  // A folder whose name has one of these characters cannot be imported. Daglane's own package is
  // left out too, because each node has it installed.
  return folder_name.find_first_of(".- ") == std::string::npos && folder_name != "daglane";
}

// If pip has installed Daglane among these entries of a folder, the names of all that it installed
// there. Every node has that folder, as it has site-packages.
std::set<std::string> InstalledBesideDaglane(const std::vector<fs::directory_entry>& entries) {
  std::vector<fs::path> records;
  bool has_daglane = false;
  for (const fs::path& path : entries) {
    if (path.extension() != ".dist-info") continue;
    records.push_back(path / "RECORD");
    has_daglane |= path.filename().string().starts_with("daglane-");
  }
  std::set<std::string> names;
  if (!has_daglane) return names;
  for (const fs::path& record : records) {
    // Each line starts with the path of an installed file, and a comma.
    std::ifstream lines(record);
    for (std::string line; std::getline(lines, line);)
      names.insert(line.substr(0, line.find_first_of("/,")));
  }
  return names;
}

// One version of one file, which one thread at a time hashes.
struct Memo {
  std::mutex mutex;
  std::optional<Fingerprint> fingerprint;
};

std::shared_ptr<Memo> MemoOf(const struct stat& facts) {
  constexpr size_t kMostMemos = 4096;
  // A file could change again within the tick of the clock that its time shows.
  const bool settled = std::time(nullptr) - facts.st_ctim.tv_sec > 1;
  if (!settled || std::cmp_less(facts.st_size, kChunkBytes)) return std::make_shared<Memo>();
  using Version = std::tuple<dev_t, ino_t, off_t, time_t, int64_t>;
  static absl::NoDestructor<std::mutex> mutex;
  static absl::NoDestructor<std::map<Version, std::shared_ptr<Memo>>> memos;
  const std::scoped_lock lock(*mutex);
  if (memos->size() == kMostMemos) memos->clear();
  std::shared_ptr<Memo>& memo = (*memos)[{facts.st_dev, facts.st_ino, facts.st_size,
                                          facts.st_ctim.tv_sec, facts.st_ctim.tv_nsec}];
  if (memo == nullptr) memo = std::make_shared<Memo>();
  return memo;
}

}  // namespace

std::string NormalPath(const fs::path& path) {
  const fs::path normal = path.lexically_normal();
  return normal.has_filename() ? normal : normal.parent_path();
}

fs::path CodeFile(const v1::ActorDef& actor) {
  const std::string_view file =
      SplitCodeReference(actor.has_cpp() ? actor.cpp() : actor.python()).file;
  return file.starts_with('/') ? file : "";
}

FileManifest::FileManifest() {
  for (const std::string_view folder :
       absl::StrSplit(FromEnvironment("DAGLANE_SHARED_FOLDERS"), ':'))
    shared_.insert(NormalPath(folder));
}

void FileManifest::AddFile(const fs::path& file) {
  std::error_code ignored;
  if (fs::is_regular_file(file, ignored) && !LiesIn(shared_, NormalPath(file)))
    files_.emplace(NormalPath(file), file);
}

absl::Status FileManifest::AddFolder(const fs::path& folder, Contents contents) {
  std::error_code ignored;
  const std::string normal = NormalPath(folder);
  if (!fs::is_directory(folder, ignored) || LiesIn(shared_, normal) ||
      !walked_.emplace(normal, contents).second) {
    return absl::OkStatus();
  }
  return Within("cannot send the folder " + Quote(normal), Walk(folder, contents, /*is_top=*/true));
}

absl::Status FileManifest::Walk(const fs::path& folder, Contents contents, bool is_top) {
  std::error_code error;
  // A package may read its own data, or hold extension modules.
  if (!is_top && fs::exists(folder / "__init__.py", error)) contents = Contents::kEverything;
  const bool everything = contents == Contents::kEverything;
  std::vector<fs::directory_entry> entries;
  for (fs::directory_iterator entry(folder, error); entry != end(entry); entry.increment(error))
    entries.push_back(*entry);
  if (error && everything)
    return BadArgument("cannot read ", Quote(folder.string()), ": ", error.message(), ".");
  // A folder with no source of its own is taken to be no package. That keeps the search short even
  // if it starts in a home folder.
  if (!everything && !is_top && std::ranges::none_of(entries, IsSource, &fs::directory_entry::path))
    return absl::OkStatus();
  if (everything || is_top) folders_.insert(NormalPath(folder));
  const std::set<std::string> installed =
      everything ? std::set<std::string>() : InstalledBesideDaglane(entries);
  for (const fs::directory_entry& entry : entries) {
    if (installed.contains(entry.path().filename())) continue;
    if (!fs::is_directory(entry.symlink_status(error))) {
      if (everything || IsSource(entry.path())) AddFile(entry.path());
    } else if (IsWanted(entry.path().filename(), contents)) {
      RETURN_IF_ERROR(Walk(entry.path(), contents, /*is_top=*/false));
    }
    if (files_.size() + folders_.size() > kMostFiles) {
      return BadArgument("it has more than ", kMostFiles,
                         " files. If every node has it, list it in DAGLANE_SHARED_FOLDERS.");
    }
  }
  return absl::OkStatus();
}

absl::Status FileManifest::AddFilesOf(const v1::ActorDef& actor) {
  const v1::RuntimeEnv& env = actor.runtime_env();
  AddFile(CodeFile(actor));
  // A script can import its neighbours.
  if (actor.has_python())
    RETURN_IF_ERROR(AddFolder(CodeFile(actor).parent_path(), Contents::kPythonSources));
  for (const std::string& folder : env.sources())
    RETURN_IF_ERROR(AddFolder(folder, Contents::kPythonSources));
  if (std::ranges::count(env.sources(), NormalPath(env.working_dir()), NormalPath) != 0)
    return absl::OkStatus();
  return AddFolder(env.working_dir(), Contents::kEverything);
}

absl::StatusOr<std::string> ReadChunk(const std::string& path, uint64_t offset, uint64_t size) {
  const absl::StatusOr<InputFile> file = InputFile::Open(path);
  absl::StatusOr<std::string> chunk =
      file.ok() ? file->ReadAt(offset, std::min(kChunkBytes, size - offset)) : file.status();
  if (chunk.ok()) return chunk;
  return BadArgument("cannot send ", Quote(path), ": ", chunk.status().message(), ".");
}

absl::StatusOr<Fingerprint> FingerprintOf(const std::string& path) {
  struct stat facts{};
  if (stat(path.c_str(), &facts) != 0) return SystemError("cannot send " + Quote(path));
  const std::shared_ptr<Memo> memo = MemoOf(facts);
  const std::scoped_lock lock(memo->mutex);
  if (memo->fingerprint) return *memo->fingerprint;
  Sha256 hash;
  for (off_t offset = 0; offset < facts.st_size; offset += kChunkBytes) {
    if (CancellationScope::IsCancelled()) return CallCancelled();
    ASSIGN_OR_RETURN(const std::string chunk, ReadChunk(path, offset, facts.st_size));
    hash.Add(chunk);
  }
  return memo->fingerprint.emplace(facts.st_size, hash.Finish());
}

}  // namespace daglane::client
