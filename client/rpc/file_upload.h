// Sends a daemon the files that some actors and constants name, and points those at the copies.
#pragma once

#include <memory>
#include <vector>

#include "client/rpc/daemon_stub.h"
#include "client/rpc/file_manifest.h"

namespace daglane::client {

// The copies last as long as this does, or as what is started with them.
class FileUpload {
 public:
  // Their paths are absolute. Send changes them.
  void Add(v1::ActorDef& actor) { actors_.push_back(&actor); }
  void Add(v1::ConstantDef& constant) { constants_.push_back(&constant); }

  // Returns the `files` of the request that starts them, which is empty if there were none to send.
  absl::StatusOr<std::string> Send(const DaemonStub& rpc,
                                   const Cancelled& cancelled = NeverCancelled);

 private:
  absl::Status Gather();
  absl::Status Transfer(const DaemonStub& rpc, const Cancelled& cancelled);
  std::string Relocated(std::string_view path) const;
  void Relocate(v1::ActorDef& actor) const;

  std::vector<v1::ActorDef*> actors_;
  std::vector<v1::ConstantDef*> constants_;
  FileManifest list_;
  std::unique_ptr<FileStream> stream_;
  std::string root_;
};

}  // namespace daglane::client
