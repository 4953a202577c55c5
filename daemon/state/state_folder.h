// The folder in which a daemon keeps its published graphs and detached actors.
//
//   format               the version of this layout
//   lock                 held by the daemon that uses the folder
//   entries/KIND-HASH    the SHA-256 of an Entry, and then that Entry. HASH is that of its name
//   files/HASH           each content that an entry lists, once
//   damaged/TIME/        what could not be read
//
// An entry is written after its files, and in one rename. So it is whole or absent after any crash,
// and a graph's next version takes the place of the last in the same step.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "core/base/file.h"
#include "daglane/state/entry.pb.h"

namespace daglane::daemon {

struct EntryKey {
  enum class Kind : uint8_t { kActor, kGraph };

  static EntryKey Of(const state::Entry& entry) {
    return entry.has_graph() ? EntryKey{Kind::kGraph, entry.graph().name()}
                             : EntryKey{Kind::kActor, entry.actor().name()};
  }

  const char* noun() const { return kind == Kind::kGraph ? "graph" : "actor"; }
  auto operator<=>(const EntryKey&) const = default;

  Kind kind;
  std::string name;
};

// Thread-safe, and its methods block.
class StateFolder {
 public:
  // The names of some contents in files/. Sweep spares those for as long as this exists.
  using Pin = std::shared_ptr<const std::set<std::string>>;

  struct Listed {
    EntryKey key;
    uint32_t instance;
    uint32_t version;
  };

  // Makes the folder if need be, and locks it. It sets aside the entries that are damaged.
  static absl::StatusOr<std::unique_ptr<StateFolder>> Open(const std::filesystem::path& root);

  // The entries that it had when it was opened.
  const std::vector<Listed>& initial_entries() const { return initial_entries_; }

  Pin PinFilesOf(const state::Entry& entry);
  std::filesystem::path PathOf(const v1::SendFilesRequest::File& file) const;
  // Requires that it is pinned. It copies `source`, unless that content is here already.
  absl::Status AddFile(const v1::SendFilesRequest::File& file, const std::string& source) const;

  // Both fail with kDataLoss for what is damaged.
  absl::StatusOr<state::Entry> Read(const EntryKey& key) const;
  absl::Status CheckFile(const v1::SendFilesRequest::File& file) const;

  // One thread at a time calls these four. Write requires that the entry's files have been added.
  absl::Status Write(const state::Entry& entry);
  absl::Status Remove(const EntryKey& key);
  void SetAside(const EntryKey& key, const absl::Status& damage);
  // Removes the contents that neither an entry nor a Pin has.
  void Sweep();

 private:
  StateFolder(std::filesystem::path root, UniqueFd lock)
      : root_(std::move(root)), lock_(std::move(lock)) {}

  absl::Status ReadEntries();
  std::filesystem::path PathOf(const EntryKey& key) const;
  // It returns the folder to which it has moved the file.
  std::filesystem::path MoveAside(const std::filesystem::path& entry,
                                  const absl::Status& damage) const;
  // Moves the contents that Sweep would remove to `folder`, or if that is empty, removes them.
  void SweepInto(const std::filesystem::path& folder);

  const std::filesystem::path root_;
  const UniqueFd lock_;
  std::vector<Listed> initial_entries_;
  std::map<EntryKey, Pin> entries_;
  std::vector<Pin> doubtful_;
  absl::Mutex mutex_;
  std::vector<Pin::weak_type> pins_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace daglane::daemon
