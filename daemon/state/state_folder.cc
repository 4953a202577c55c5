#include "daemon/state/state_folder.h"

#include <fcntl.h>

#include <cerrno>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/time/clock.h"
#include "client/rpc/file_manifest.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "daemon/base/log.h"
#include "daemon/state/durable_file.h"

namespace daglane::daemon {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFormatVersion = "1";

Digest HashOf(std::string_view bytes) {
  Sha256 hash;
  hash.Add(bytes);
  return hash.Finish();
}

std::vector<fs::path> FilesIn(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::directory_iterator each(folder, error); each != end(each); each.increment(error))
    files.push_back(each->path());
  return files;
}

// A lock of this kind belongs to the process, so no worker inherits it even for a moment.
absl::StatusOr<UniqueFd> Lock(const fs::path& root) {
  ASSIGN_OR_RETURN(
      UniqueFd file,
      OwnFd(open((root / "lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600), "cannot lock it"));
  const struct flock whole{.l_type = F_WRLCK};
  if (fcntl(file.get(), F_SETLK, &whole) == 0) return file;
  if (errno != EAGAIN && errno != EACCES) return SystemError("cannot lock it");
  return absl::AlreadyExistsError("another daemon is using it. Give each daemon its own.");
}

absl::Status CheckFormat(const fs::path& root) {
  const absl::StatusOr<std::string> found = ReadFile(root / "format", 64);
  if (found.ok()) {
    const std::string_view version = absl::StripAsciiWhitespace(*found);
    if (version == kFormatVersion) return absl::OkStatus();
    return BadArgument("its format is ", Quote(version),
                       ", and this release of Daglane reads format ", kFormatVersion, ".");
  }
  if (!FilesIn(root / "entries").empty() || !FilesIn(root / "files").empty())
    return BadArgument("it is not empty, and its file 'format' cannot be read: ",
                       found.status().message());
  ASSIGN_OR_RETURN(DurableFile file, DurableFile::Create(root / "format"));
  RETURN_IF_ERROR(file.Append(absl::StrCat(kFormatVersion, "\n")));
  return file.Finish();
}

// Running out of memory or descriptors says nothing about the file.
absl::Status AsDamage(const absl::Status& failure) {
  return absl::IsResourceExhausted(failure) ? failure : absl::DataLossError(failure.message());
}

absl::StatusOr<state::Entry> ReadEntry(const fs::path& path) {
  const absl::StatusOr<std::string> bytes = ReadFile(path, uint64_t{4} << 30);
  if (!bytes.ok()) return AsDamage(bytes.status());
  const std::string_view body =
      std::string_view(*bytes).substr(std::min(bytes->size(), sizeof(Digest)));
  state::Entry entry;
  if (!bytes->starts_with(BytesOf(HashOf(body))) || !entry.ParseFromString(body))
    return absl::DataLossError("it does not match its checksum");
  return entry;
}

}  // namespace

absl::StatusOr<std::unique_ptr<StateFolder>> StateFolder::Open(const fs::path& root) {
  RETURN_IF_ERROR(MakeFolderDurably(root));
  ASSIGN_OR_RETURN(UniqueFd lock, Lock(root));
  RETURN_IF_ERROR(CheckFormat(root));
  for (const char* name : {"entries", "files"}) {
    RETURN_IF_ERROR(MakeFolderDurably(root / name));
    for (const fs::path& file : FilesIn(root / name)) {
      if (file.extension() == kDraftEnding) unlink(file.c_str());
    }
  }
  std::unique_ptr<StateFolder> folder(new StateFolder(root, std::move(lock)));
  RETURN_IF_ERROR(folder->ReadEntries());
  return folder;
}

absl::Status StateFolder::ReadEntries() {
  fs::path aside;
  for (const fs::path& path : FilesIn(root_ / "entries")) {
    absl::StatusOr<state::Entry> entry = ReadEntry(path);
    if (entry.ok() && PathOf(EntryKey::Of(*entry)) != path)
      entry = absl::DataLossError("it is not under its own name");
    if (absl::IsDataLoss(entry.status())) {
      aside = MoveAside(path, entry.status());
      continue;
    }
    RETURN_IF_ERROR(entry.status());
    entries_[EntryKey::Of(*entry)] = PinFilesOf(*entry);
    initial_entries_.emplace_back(EntryKey::Of(*entry), entry->instance(), entry->version());
  }
  // Contents that no entry lists may have been a damaged one's.
  SweepInto(aside);
  return absl::OkStatus();
}

fs::path StateFolder::PathOf(const EntryKey& key) const {
  return root_ / "entries" /
         absl::StrCat(key.noun(), "-", absl::BytesToHexString(BytesOf(HashOf(key.name))));
}

fs::path StateFolder::PathOf(const v1::SendFilesRequest::File& file) const {
  return root_ / "files" / absl::BytesToHexString(file.sha256());
}

StateFolder::Pin StateFolder::PinFilesOf(const state::Entry& entry) {
  const auto names = std::make_shared<std::set<std::string>>();
  for (const v1::SendFilesRequest::File& file : entry.files().files())
    names->insert(PathOf(file).filename());
  const absl::MutexLock lock(mutex_);
  pins_.push_back(names);
  return names;
}

absl::Status StateFolder::AddFile(const v1::SendFilesRequest::File& file,
                                  const std::string& source) const {
  if (CheckFile(file).ok()) return absl::OkStatus();
  ASSIGN_OR_RETURN(DurableFile copy, DurableFile::Create(PathOf(file)));
  Sha256 hash;
  for (uint64_t offset = 0; offset < file.size();) {
    ASSIGN_OR_RETURN(const std::string chunk, client::ReadChunk(source, offset, file.size()));
    RETURN_IF_ERROR(copy.Append(chunk));
    hash.Add(chunk);
    offset += chunk.size();
  }
  if (BytesOf(hash.Finish()) != file.sha256())
    return BadArgument(Quote(source), " changed while it was being copied.");
  return copy.Finish();
}

absl::Status StateFolder::CheckFile(const v1::SendFilesRequest::File& file) const {
  const absl::StatusOr<client::Fingerprint> found = client::FingerprintOf(PathOf(file));
  if (absl::IsResourceExhausted(found.status())) return found.status();
  if (found.ok() && BytesOf(found->sha256) == file.sha256()) return absl::OkStatus();
  return absl::DataLossError("the copy of " + Quote(file.path()) +
                             (found.ok() ? " does not match its hash" : " cannot be read"));
}

absl::StatusOr<state::Entry> StateFolder::Read(const EntryKey& key) const {
  return ReadEntry(PathOf(key));
}

absl::Status StateFolder::Write(const state::Entry& entry) {
  const EntryKey key = EntryKey::Of(entry);
  std::string body;
  if (!entry.SerializeToString(&body))
    return absl::ResourceExhaustedError("its constants and arguments exceed 2 GiB.");
  ASSIGN_OR_RETURN(DurableFile file, DurableFile::Create(PathOf(key)));
  RETURN_IF_ERROR(file.Append(BytesOf(HashOf(body))));
  RETURN_IF_ERROR(file.Append(body));
  const absl::Status finished = file.Finish();
  if (finished.ok()) {
    entries_[key] = PinFilesOf(entry);
  } else if (const absl::StatusOr<state::Entry> present = Read(key); present.ok()) {
    // It may have been renamed and not synced, and then a crash could leave either entry.
    doubtful_.push_back(PinFilesOf(*present));
  }
  return finished;
}

absl::Status StateFolder::Remove(const EntryKey& key) {
  RETURN_IF_ERROR(RemoveDurably(PathOf(key)));
  entries_.erase(key);
  return absl::OkStatus();
}

void StateFolder::SetAside(const EntryKey& key, const absl::Status& damage) {
  const fs::path aside =
      MoveAside(PathOf(key), Within(absl::StrCat(key.noun(), " ", Quote(key.name)), damage));
  entries_.erase(key);
  SweepInto(aside);
}

fs::path StateFolder::MoveAside(const fs::path& entry, const absl::Status& damage) const {
  fs::path aside =
      root_ / "damaged" / absl::FormatTime("%Y-%m-%dT%H.%M.%SZ", absl::Now(), absl::UTCTimeZone());
  // If there is no room to move it, it stays, and is reported again at the next start.
  std::error_code error;
  fs::create_directories(aside, error);
  fs::rename(entry, aside / entry.filename(), error);
  Log(LogLevel::kError, "state entry damaged",
      {{"file", (error ? entry : aside / entry.filename()).string()}, {"cause", damage.message()}});
  return aside;
}

void StateFolder::Sweep() { SweepInto({}); }

void StateFolder::SweepInto(const fs::path& folder) {
  const absl::MutexLock lock(mutex_);
  std::erase_if(pins_, std::mem_fn(&Pin::weak_type::expired));
  std::set<std::string> pinned;
  for (const Pin::weak_type& each : pins_) {
    if (const Pin pin = each.lock()) pinned.insert(pin->begin(), pin->end());
  }
  for (const fs::path& file : FilesIn(root_ / "files")) {
    if (file.extension() == kDraftEnding || pinned.contains(file.filename())) continue;
    std::error_code ignored;
    folder.empty() ? void(fs::remove(file, ignored))
                   : fs::rename(file, folder / file.filename(), ignored);
  }
}

}  // namespace daglane::daemon
