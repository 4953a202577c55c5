// The files that clients and other daemons have sent, kept by content within a limit on their size.
//
//   FOLDER/N/       the first that no other daemon has locked
//     blobs/HASH    each content once
//     trees/ID/...  hard links to those, laid out as one sender had them
//
// A blob with one link is in no tree, and so may go. The time of its last unlinking orders those.
#pragma once

#include <deque>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "core/base/crypto.h"
#include "core/base/file.h"
#include "daglane/v1/service.pb.h"

namespace daglane::daemon {

// A folder that is removed with this.
class FileTree {
 public:
  explicit FileTree(std::string root) : root_(std::move(root)) {}
  FileTree(const FileTree&) = delete;
  FileTree& operator=(const FileTree&) = delete;
  ~FileTree();

  const std::string& root() const { return root_; }

 private:
  std::string root_;
};

using TreePtr = std::shared_ptr<const FileTree>;

// Thread-safe. It touches no disk until something is sent. It must be owned by a shared pointer.
class FileCache : public std::enable_shared_from_this<FileCache> {
 public:
  struct Options {
    // Empty for one under /tmp.
    std::string folder;
    uint64_t limit = uint64_t{10} << 30;
  };

  // One tree being filled. Room for all of it is set aside.
  class Delivery {
   public:
    Delivery(std::shared_ptr<FileCache> cache, TreePtr tree)
        : cache_(std::move(cache)), tree_(std::move(tree)) {}
    Delivery(const Delivery&) = delete;
    Delivery& operator=(const Delivery&) = delete;
    ~Delivery();

    const TreePtr& tree() const { return tree_; }
    // Positions in the manifest, in the order in which their contents must come.
    std::vector<uint32_t> missing() const;
    bool complete() const { return missing_.empty(); }

    // Requires that it is not complete.
    absl::Status Add(std::string_view chunk);

   private:
    friend class FileCache;

    struct Content {
      uint32_t position;
      uint64_t size;
      std::string sha256;
      // Within the tree.
      std::vector<std::string> paths;
    };

    absl::Status Store(const Content& content);

    const std::shared_ptr<FileCache> cache_;
    const TreePtr tree_;
    std::deque<Content> missing_;
    bool reserved_ = false;
    // Of the first that is missing.
    UniqueFd file_;
    Sha256 hash_;
    uint64_t received_ = 0;
  };

  explicit FileCache(Options options) : options_(std::move(options)) {}

  // Returns null while another sender is bringing some of the same contents. Try again then.
  absl::StatusOr<std::unique_ptr<Delivery>> Begin(const v1::SendFilesRequest& manifest);

  absl::StatusOr<TreePtr> Find(const std::string& root) const;

 private:
  absl::Status Open() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Fill(const v1::SendFilesRequest& manifest, Delivery& delivery)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status MakeRoom(uint64_t bytes) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::string BlobPath(std::string_view sha256) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Options options_;
  mutable absl::Mutex mutex_;
  std::filesystem::path slot_ ABSL_GUARDED_BY(mutex_);
  UniqueFd slot_lock_ ABSL_GUARDED_BY(mutex_);
  // The room set aside for each content that is on its way, by hash.
  std::map<std::string, uint64_t> expected_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, std::weak_ptr<const FileTree>> trees_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace daglane::daemon
