#include "daemon/state/durable_state.h"

#include "absl/strings/match.h"
#include "client/rpc/file_relocation.h"
#include "client/rpc/file_upload.h"
#include "core/base/text.h"

namespace daglane::daemon {
namespace {

absl::Status StoreFiles(StateFolder& folder, Snapshot& snapshot) {
  state::Entry& entry = snapshot.entry;
  client::FileUpload upload;
  entry.has_graph() ? upload.Add(*entry.mutable_graph()) : upload.Add(*entry.mutable_actor());
  RETURN_IF_ERROR(upload.MakeManifest());
  *entry.mutable_files() = upload.manifest();
  snapshot.pin = folder.PinFilesOf(entry);
  for (const v1::SendFilesRequest::File& file : entry.files().files())
    RETURN_IF_ERROR(folder.AddFile(file, upload.SourceOf(file)));
  return absl::OkStatus();
}

absl::Status Deliver(const StateFolder& folder, const v1::SendFilesRequest& manifest,
                     FileCache::Delivery& delivery) {
  for (const uint32_t position : delivery.missing()) {
    const v1::SendFilesRequest::File& file = manifest.files(static_cast<int>(position));
    for (uint64_t offset = 0; offset < file.size();) {
      ASSIGN_OR_RETURN(const std::string chunk,
                       client::ReadChunk(folder.PathOf(file), offset, file.size()));
      RETURN_IF_ERROR(delivery.Add(chunk));
      offset += chunk.size();
    }
  }
  return absl::OkStatus();
}

void Relocate(Snapshot& snapshot) {
  state::Entry& relocated = snapshot.relocated = snapshot.entry;
  if (snapshot.tree == nullptr) return;
  const client::FileRelocation relocation(relocated.files(), snapshot.tree->root());
  if (relocated.has_actor()) return relocation.Apply(*relocated.mutable_actor());
  for (v1::ActorDef& actor : *relocated.mutable_graph()->mutable_actors()) relocation.Apply(actor);
  for (v1::ConstantDef& constant : *relocated.mutable_graph()->mutable_constants())
    relocation.Apply(constant);
}

absl::Status InStateFolder(const absl::Status& status) {
  return Within("cannot keep it in the state folder", status);
}

}  // namespace

absl::Status ExplainMissingFile(const absl::Status& failure, const SnapshotPtr& snapshot) {
  if (snapshot == nullptr || !absl::StrContains(failure.message(), "No such file")) return failure;
  absl::Status explained(
      failure.code(),
      absl::StrCat(failure.message(),
                   "\nThis daemon has a state folder, so the actor runs from copies of its "
                   "code. To have other files copied too, name their folder as "
                   "runtime_env's working_dir."));
  failure.ForEachPayload([&](std::string_view type, const absl::Cord& payload) {
    explained.SetPayload(type, payload);
  });
  return explained;
}

absl::StatusOr<std::unique_ptr<DurableState>> DurableState::Open(const std::string& folder,
                                                                 const NodeResources& resources) {
  absl::StatusOr<std::unique_ptr<StateFolder>> opened =
      StateFolder::Open(client::NormalPath(std::filesystem::absolute(folder)));
  if (!opened.ok()) return Within("cannot use the state folder " + Quote(folder), opened.status());
  ASSIGN_OR_RETURN(std::unique_ptr<ThreadPool> writer, ThreadPool::Start("daglane-state", 1));
  return std::unique_ptr<DurableState>(
      new DurableState(*std::move(opened), std::move(writer), resources));
}

DurableState::DurableState(std::shared_ptr<StateFolder> folder, std::unique_ptr<ThreadPool> writer,
                           const NodeResources& resources)
    : folder_(std::move(folder)), writer_(std::move(writer)), resources_(resources) {
  for (const StateFolder::Listed& each : folder_->initial_entries())
    records_[each.key] = {
        .instance = each.instance, .version = each.version, .awaits_restore = true};
}

const DurableState::Record* DurableState::Find(const EntryKey& key, uint32_t instance) const {
  const auto found = records_.find(key);
  const bool matches =
      found != records_.end() && (instance == 0 || instance == found->second.instance);
  return matches ? &found->second : nullptr;
}

bool DurableState::AwaitsRestore(const EntryKey& key) const {
  const Record* record = Find(key);
  return record != nullptr && record->awaits_restore;
}

void DurableState::MarkForRestore(const EntryKey& key, std::string holdup) {
  const auto found = records_.find(key);
  if (found == records_.end()) return;
  found->second.awaits_restore = true;
  found->second.holdup = std::move(holdup);
}

// Its end may free files, so that is left to the writer.
SnapshotPtr DurableState::NewSnapshot() const {
  return {new Snapshot, [loop = writer_->loop(), folder = folder_](Snapshot* snapshot) {
            loop.Post([folder, dropped = std::unique_ptr<Snapshot>(snapshot)]() mutable {
              dropped.reset();
              folder->Sweep();
            });
          }};
}

Async<absl::StatusOr<SnapshotPtr>> DurableState::TakeSnapshot(
    std::function<void(state::Entry&)> fill) {
  const SnapshotPtr snapshot = NewSnapshot();
  auto store = [folder = folder_, snapshot, fill] {
    fill(snapshot->entry);
    return StoreFiles(*folder, *snapshot);
  };
  CO_RETURN_IF_ERROR(InStateFolder(co_await resources_.threads().pool().Run(std::move(store))));
  CO_RETURN_IF_ERROR(co_await CopyToCache(snapshot));
  co_return snapshot;
}

Async<absl::StatusOr<SnapshotPtr>> DurableState::Load(EntryKey key) {
  const SnapshotPtr snapshot = NewSnapshot();
  snapshot->is_restored = true;
  const Record wanted = records_.at(key);
  auto read = [folder = folder_, snapshot, key]() -> absl::Status {
    ASSIGN_OR_RETURN(snapshot->entry, folder->Read(key));
    snapshot->pin = folder->PinFilesOf(snapshot->entry);
    for (const v1::SendFilesRequest::File& file : snapshot->entry.files().files())
      RETURN_IF_ERROR(folder->CheckFile(file));
    return absl::OkStatus();
  };
  const absl::Status status = co_await resources_.threads().pool().Run(std::move(read));
  const Record* record = Find(key, wanted.instance);
  // A write may be replacing the entry. If not, the next try finds the damage again.
  if (absl::IsDataLoss(status) && num_writing_ == 0 && record != nullptr &&
      record->version == wanted.version) {
    records_.erase(key);
    snapshot->pin.reset();
    writer_->loop().Post([folder = folder_, key, status] { folder->SetAside(key, status); });
  }
  CO_RETURN_IF_ERROR(status);
  CO_RETURN_IF_ERROR(co_await CopyToCache(snapshot));
  co_return snapshot;
}

// Actors run from the cache, so that nothing that they write can harm the state folder.
Async<absl::Status> DurableState::CopyToCache(SnapshotPtr snapshot) const {
  const v1::SendFilesRequest& manifest = snapshot->entry.files();
  NodeResources::DeliveryPtr delivery;
  if (!manifest.files().empty() || !manifest.folders().empty()) {
    CO_ASSIGN_OR_RETURN(delivery, co_await resources_.BeginDelivery(manifest));
  }
  auto copy = [folder = folder_, snapshot, delivery = std::move(delivery)]() -> absl::Status {
    if (delivery != nullptr) {
      RETURN_IF_ERROR(Deliver(*folder, snapshot->entry.files(), *delivery));
      snapshot->tree = delivery->tree();
    }
    Relocate(*snapshot);
    return absl::OkStatus();
  };
  co_return co_await resources_.threads().pool().Run(std::move(copy));
}

Future<absl::Status> DurableState::Commit(const SnapshotPtr& snapshot) {
  const EntryKey key = EntryKey::Of(snapshot->entry);
  const Record* record = Find(key, snapshot->entry.instance());
  Future<absl::Status> done;
  if (!snapshot->is_restored) {
    scope_.Spawn(Write(snapshot, done));
  } else if (record != nullptr && record->version == snapshot->entry.version()) {
    records_[key] = {record->instance, record->version};
    done.Set(absl::OkStatus());
  } else {
    done.Set(absl::CancelledError("it has been removed or replaced."));
  }
  return done;
}

Async<> DurableState::Write(SnapshotPtr snapshot, Future<absl::Status> done) {
  const EntryKey key = EntryKey::Of(snapshot->entry);
  const Record written{snapshot->entry.instance(), snapshot->entry.version()};
  // Until the write is known to have succeeded, an earlier version's record stands.
  const bool is_new = records_.try_emplace(key, written).second;
  auto write = [folder = folder_, snapshot] { return folder->Write(snapshot->entry); };
  ++num_writing_;
  const absl::Status status = co_await CatchExceptions(writer_->Run(std::move(write)));
  --num_writing_;
  if (status.ok() && !is_new && records_.contains(key)) records_[key] = written;
  if (!status.ok() && is_new && Find(key, written.instance) != nullptr) records_.erase(key);
  done.Set(InStateFolder(status));
}

Future<absl::Status> DurableState::Remove(const EntryKey& key, uint32_t instance) {
  Future<absl::Status> done;
  if (Find(key, instance) == nullptr) {
    // An earlier removal of the same entry may still be under way.
    writer_->loop().Post([set = done.Setter()] { set(absl::OkStatus()); });
    return done;
  }
  records_.erase(key);
  writer_->loop().Post([folder = folder_, key, set = done.Setter()] {
    const absl::Status removed = folder->Remove(key);
    folder->Sweep();
    set(Within(absl::StrCat(key.noun(), " ", Quote(key.name),
                            " has ended, but will return when its daemon restarts"),
               removed));
  });
  return done;
}

}  // namespace daglane::daemon
