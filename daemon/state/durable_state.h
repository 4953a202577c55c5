// The control loop's side of the state folder: which graphs and actors it has, and which of those
// are not running.
//
// One thread writes and removes the entries, in the order in which the control loop asks. So an
// entry whose removal has been asked for cannot be written afterwards by an earlier request.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "daemon/node/node_resources.h"
#include "daemon/state/state_folder.h"

namespace daglane::daemon {

// A graph or an actor whose files are in the state folder, and can be started from copies of those.
struct Snapshot {
  state::Entry entry;
  // The same, with its paths pointing into `tree`, which is null if it names no files.
  state::Entry relocated;
  TreePtr tree;
  StateFolder::Pin pin;
  // It has been read from the folder, and so need not be written.
  bool is_restored = false;
};

using SnapshotPtr = std::shared_ptr<Snapshot>;

// If a constructor has missed a file that the snapshot may lack, this adds how to have it copied.
absl::Status ExplainMissingFile(const absl::Status& failure, const SnapshotPtr& snapshot);

// It belongs to the control loop.
class DurableState {
 public:
  struct Record {
    uint32_t instance = 0;
    uint32_t version = 0;
    // It is to be started again, and this is what that last failed on.
    bool awaits_restore = false;
    std::string holdup;
  };

  static absl::StatusOr<std::unique_ptr<DurableState>> Open(const std::string& folder,
                                                            const NodeResources& resources);

  const std::map<EntryKey, Record>& records() const { return records_; }
  // Null if there is none. An `instance` of 0 stands for any.
  const Record* Find(const EntryKey& key, uint32_t instance = 0) const;
  bool AwaitsRestore(const EntryKey& key) const;
  // Does nothing unless it has the entry.
  void MarkForRestore(const EntryKey& key, std::string holdup);

  // Copies the files that the definition names. `fill` sets that in the entry, on the pool.
  Async<absl::StatusOr<SnapshotPtr>> TakeSnapshot(std::function<void(state::Entry&)> fill);
  // If the entry is damaged, this sets it aside, and fails with kDataLoss.
  Async<absl::StatusOr<SnapshotPtr>> Load(EntryKey key);

  // Each takes effect in turn, whether or not anyone waits for it.

  // Call it once the snapshot's subject has started. It fails for a restored one that has been
  // removed or replaced since it was loaded.
  Future<absl::Status> Commit(const SnapshotPtr& snapshot);
  // Does nothing unless it has that instance, or for 0, any.
  Future<absl::Status> Remove(const EntryKey& key, uint32_t instance = 0);

 private:
  DurableState(std::shared_ptr<StateFolder> folder, std::unique_ptr<ThreadPool> writer,
               const NodeResources& resources);

  SnapshotPtr NewSnapshot() const;
  Async<absl::Status> CopyToCache(SnapshotPtr snapshot) const;
  Async<> Write(SnapshotPtr snapshot, Future<absl::Status> done);

  const std::shared_ptr<StateFolder> folder_;
  const std::unique_ptr<ThreadPool> writer_;
  const NodeResources& resources_;
  std::map<EntryKey, Record> records_;
  int num_writing_ = 0;
  AsyncScope scope_;
};

}  // namespace daglane::daemon
