#include "daemon/node/file_cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>

#include "absl/strings/escaping.h"
#include "client/rpc/address.h"
#include "client/rpc/file_manifest.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace daglane::daemon {
namespace {

namespace fs = std::filesystem;

// Every blob has this time of modification, so one that an actor has written to is told at once.
constexpr timespec kStamp{.tv_sec = 1'000'000'000};

// Keeps any sum of sizes from overflowing.
constexpr uint64_t kLargestFile = uint64_t{1} << 40;

// What a file takes on a disk, roughly.
uint64_t Footprint(uint64_t size) { return (size + 4095) / 4096 * 4096; }

bool IsIntact(const std::string& blob, uint64_t size) {
  struct stat facts{};
  return stat(blob.c_str(), &facts) == 0 && std::cmp_equal(facts.st_size, size) &&
         facts.st_mtim.tv_sec == kStamp.tv_sec;
}

absl::Status CheckPath(const std::string& path) {
  if (path.starts_with('/') && path.find('\0') == std::string::npos &&
      client::NormalPath(path) == path)
    return absl::OkStatus();
  return BadArgument("the path ", Quote(path), " must be absolute, with no '.' or '..'.");
}

absl::Status MakeFolders(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  return error ? BadArgument("cannot make the folder ", Quote(folder.string()), ": ",
                             error.message(), ".")
               : absl::OkStatus();
}

absl::StatusOr<UniqueFd> CreateFile(const std::string& path) {
  return OwnFd(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0555),
               "cannot create " + Quote(path));
}

absl::Status HardLink(const std::string& from, const std::string& to) {
  return link(from.c_str(), to.c_str()) == 0 ? absl::OkStatus()
                                             : SystemError("cannot create " + Quote(to));
}

std::string FirstWord(const fs::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

}  // namespace

FileTree::~FileTree() {
  std::error_code ignored;
  fs::remove_all(root_, ignored);
}

FileCache::Delivery::~Delivery() {
  if (!reserved_) return;
  const absl::MutexLock lock(cache_->mutex_);
  for (const Content& content : missing_) cache_->expected_.erase(content.sha256);
}

std::vector<uint32_t> FileCache::Delivery::missing() const {
  std::vector<uint32_t> positions(missing_.size());
  std::ranges::transform(missing_, positions.begin(), &Content::position);
  return positions;
}

absl::Status FileCache::Delivery::Add(std::string_view chunk) {
  const Content& content = missing_.front();
  const std::string name = Quote(content.paths[0].substr(tree_->root().size()));
  if (chunk.empty() || chunk.size() > content.size - received_)
    return BadArgument("the chunks do not add up to the size of ", name, ".");
  if (received_ == 0) {
    ASSIGN_OR_RETURN(file_, CreateFile(content.paths[0]));
  }
  if (!WriteAll(file_.get(), chunk)) return SystemError("cannot keep a copy of " + name);
  hash_.Add(chunk);
  received_ += chunk.size();
  if (received_ < content.size) return absl::OkStatus();
  if (BytesOf(std::exchange(hash_, {}).Finish()) != content.sha256)
    return BadArgument(name, " does not match its hash. Did it change while it was being sent?");
  RETURN_IF_ERROR(Store(content));
  missing_.pop_front();
  received_ = 0;
  return absl::OkStatus();
}

absl::Status FileCache::Delivery::Store(const Content& content) {
  futimens(std::exchange(file_, {}).get(), std::array{kStamp, kStamp}.data());
  const absl::MutexLock lock(cache_->mutex_);
  const std::string blob = cache_->BlobPath(content.sha256);
  if (std::rename(content.paths[0].c_str(), blob.c_str()) != 0)
    return SystemError("cannot create " + Quote(blob));
  for (const std::string& path : content.paths) RETURN_IF_ERROR(HardLink(blob, path));
  cache_->expected_.erase(content.sha256);
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<FileCache::Delivery>> FileCache::Begin(
    const v1::SendFilesRequest& manifest) {
  const absl::MutexLock lock(mutex_);
  for (const v1::SendFilesRequest::File& file : manifest.files()) {
    if (expected_.contains(file.sha256())) return nullptr;
  }
  if (!slot_lock_.valid()) RETURN_IF_ERROR(Open());
  const auto tree = std::make_shared<const FileTree>(slot_ / "trees" / RandomId().substr(0, 12));
  auto delivery = std::make_unique<Delivery>(shared_from_this(), tree);
  RETURN_IF_ERROR(Fill(manifest, *delivery));
  uint64_t needed = 0;
  for (const Delivery::Content& content : delivery->missing_) needed += Footprint(content.size);
  if (needed != 0) RETURN_IF_ERROR(MakeRoom(needed));
  for (const Delivery::Content& content : delivery->missing_)
    expected_[content.sha256] = Footprint(content.size);
  delivery->reserved_ = true;
  std::erase_if(trees_, [](const auto& entry) { return entry.second.expired(); });
  trees_[tree->root()] = tree;
  return delivery;
}

absl::StatusOr<TreePtr> FileCache::Find(const std::string& root) const {
  const absl::MutexLock lock(mutex_);
  const auto found = trees_.find(root);
  TreePtr tree = found == trees_.end() ? nullptr : found->second.lock();
  if (tree != nullptr) return tree;
  return absl::NotFoundError("the stream that sent the files has ended.");
}

absl::Status FileCache::Open() {
  fs::path folder = options_.folder;
  if (folder.empty()) {
    folder = absl::StrCat("/tmp/daglane-", geteuid());
    RETURN_IF_ERROR(client::MakeOwnFolder(folder));
    folder /= "cache";
  }
  RETURN_IF_ERROR(MakeFolders(folder));
  UniqueFd lock;
  for (int number = 0; !lock.valid(); ++number) {
    slot_ = folder / absl::StrCat(number);
    RETURN_IF_ERROR(client::MakeOwnFolder(slot_));
    const std::string what = "cannot lock " + Quote(slot_.string());
    ASSIGN_OR_RETURN(lock, OwnFd(open(slot_.c_str(), O_RDONLY | O_CLOEXEC), what));
    if (flock(lock.get(), LOCK_EX | LOCK_NB) == 0) break;
    if (errno != EWOULDBLOCK) return SystemError(what);
    lock = {};
  }
  std::error_code ignored;
  fs::remove_all(slot_ / "trees", ignored);
  // Blobs are not flushed to the disk, so they are not trusted once the machine has restarted.
  const std::string boot = FirstWord("/proc/sys/kernel/random/boot_id");
  if (FirstWord(slot_ / "boot") != boot) fs::remove_all(slot_ / "blobs", ignored);
  RETURN_IF_ERROR(WriteFile(slot_ / "boot", boot));
  slot_lock_ = std::move(lock);
  return absl::OkStatus();
}

// Links what the cache has, which keeps that from being evicted, and lists the rest.
absl::Status FileCache::Fill(const v1::SendFilesRequest& manifest, Delivery& delivery) {
  const std::string& root = delivery.tree()->root();
  RETURN_IF_ERROR(MakeFolders(slot_ / "blobs"));
  for (const std::string& folder : manifest.folders()) {
    RETURN_IF_ERROR(CheckPath(folder));
    RETURN_IF_ERROR(MakeFolders(root + folder));
  }
  std::map<std::string_view, Delivery::Content*> missing;
  for (uint32_t position = 0; const v1::SendFilesRequest::File& file : manifest.files()) {
    RETURN_IF_ERROR(CheckPath(file.path()));
    if (file.sha256().size() != sizeof(Digest) || file.size() > kLargestFile)
      return BadArgument("the size or the hash of ", Quote(file.path()), " is impossible.");
    const std::string path = root + file.path();
    RETURN_IF_ERROR(MakeFolders(fs::path(path).parent_path()));
    if (file.size() == 0) {
      RETURN_IF_ERROR(CreateFile(path).status());
    } else if (IsIntact(BlobPath(file.sha256()), file.size())) {
      RETURN_IF_ERROR(HardLink(BlobPath(file.sha256()), path));
    } else {
      Delivery::Content*& content = missing[file.sha256()];
      if (content == nullptr)
        content = &delivery.missing_.emplace_back(position, file.size(), file.sha256());
      content->paths.push_back(path);
    }
    ++position;
  }
  return absl::OkStatus();
}

absl::Status FileCache::MakeRoom(uint64_t bytes) const {
  std::multimap<std::pair<time_t, int64_t>, std::pair<fs::path, uint64_t>> unused;
  uint64_t in_use = 0;
  for (const auto& [hash, size] : expected_) in_use += size;
  uint64_t total = in_use;
  for (const fs::directory_entry& blob : fs::directory_iterator(slot_ / "blobs")) {
    struct stat facts{};
    if (stat(blob.path().c_str(), &facts) != 0) continue;
    const uint64_t size = Footprint(facts.st_size);
    total += size;
    if (facts.st_nlink > 1) {
      in_use += size;
    } else {
      unused.insert({{facts.st_ctim.tv_sec, facts.st_ctim.tv_nsec}, {blob.path(), size}});
    }
  }
  if (in_use + bytes > options_.limit) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the file cache has no room for ", FormatBytes(bytes), ", as ", FormatBytes(in_use),
        " of its ", FormatBytes(options_.limit), " is in use. Raise the daemon's --cache-size."));
  }
  for (auto oldest = unused.begin(); total + bytes > options_.limit; ++oldest) {
    unlink(oldest->second.first.c_str());
    total -= oldest->second.second;
  }
  return absl::OkStatus();
}

std::string FileCache::BlobPath(std::string_view sha256) const {
  return slot_ / "blobs" / absl::BytesToHexString(sha256);
}

}  // namespace daglane::daemon
