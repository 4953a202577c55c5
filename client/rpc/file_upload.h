// Sends a daemon the files that some actors and constants name, and points those at the copies.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "client/rpc/blocking_call.h"
#include "client/rpc/file_manifest.h"

namespace daglane::client {

// The steps of one SendFiles call, apart from the call itself. A client takes them with Send, and a
// daemon from a coroutine. MakeManifest, NextChunk and Relocate read the disk.
class FileUpload {
 public:
  using Stream = rpc::BlockingCall<v1::SendFilesRequest, v1::SendFilesResponse>;

  // Their paths are absolute. Relocate changes them.
  void Add(v1::ActorDef& actor) { actors_.push_back(&actor); }
  void Add(v1::ConstantDef& constant) { constants_.push_back(&constant); }
  void Add(v1::GraphDef& graph) {
    for (v1::ActorDef& actor : *graph.mutable_actors()) Add(actor);
    for (v1::ConstantDef& constant : *graph.mutable_constants()) Add(constant);
  }

  // Takes all the steps, and returns the `files` of the request that starts the actors. That is
  // empty if there was nothing to send. The copies last as long as this object does, or as what is
  // started with them.
  absl::StatusOr<std::string> Send(const Connection& connection);

  // Finds and hashes the files. Unless it finds nothing, the manifest is the call's first request.
  absl::Status MakeManifest();
  const v1::SendFilesRequest& manifest() const { return manifest_; }
  // Where one of its files is.
  const std::string& SourceOf(const v1::SendFilesRequest::File& file) const {
    return list_.files().at(file.path());
  }
  bool empty() const { return manifest_.files().empty() && manifest_.folders().empty(); }

  // Takes the first response, which says which files the daemon lacks.
  absl::Status Select(const v1::SendFilesResponse& wanted);
  bool has_more_chunks() const { return !missing_.empty(); }
  absl::StatusOr<v1::SendFilesRequest> NextChunk();

  // Takes the root from the last response.
  void Relocate(std::string root);

 private:
  std::vector<v1::ActorDef*> actors_;
  std::vector<v1::ConstantDef*> constants_;
  FileManifest list_;
  v1::SendFilesRequest manifest_;
  // The files that have yet to be sent, and how much of the first has been.
  std::deque<const v1::SendFilesRequest::File*> missing_;
  uint64_t offset_ = 0;

  std::unique_ptr<Stream> stream_;
};

}  // namespace daglane::client
