#include "client/rpc/file_upload.h"

#include "client/rpc/file_relocation.h"
#include "core/base/status.h"

namespace daglane::client {

absl::StatusOr<std::string> FileUpload::Send(const Connection& connection) {
  RETURN_IF_ERROR(MakeManifest());
  if (empty()) return "";
  stream_ = std::make_unique<Stream>(connection, rpc::kSendFiles);
  RETURN_IF_ERROR(stream_->Write(manifest_));
  ASSIGN_OR_RETURN(const v1::SendFilesResponse wanted, stream_->Read());
  RETURN_IF_ERROR(Select(wanted));
  while (has_more_chunks()) {
    ASSIGN_OR_RETURN(const v1::SendFilesRequest chunk, NextChunk());
    RETURN_IF_ERROR(CancellationScope::IsCancelled() ? CallCancelled() : stream_->Write(chunk));
  }
  ASSIGN_OR_RETURN(const v1::SendFilesResponse stored, stream_->Read());
  Relocate(stored.root());
  return stored.root();
}

absl::Status FileUpload::MakeManifest() {
  for (const v1::ActorDef* actor : actors_) RETURN_IF_ERROR(list_.AddFilesOf(*actor));
  for (const v1::ConstantDef* constant : constants_) list_.AddFile(constant->file());
  manifest_.mutable_folders()->Assign(list_.folders().begin(), list_.folders().end());
  for (const auto& [normal, path] : list_.files()) {
    ASSIGN_OR_RETURN(const Fingerprint fingerprint, FingerprintOf(path));
    v1::SendFilesRequest::File& file = *manifest_.add_files();
    file.set_path(normal);
    file.set_size(fingerprint.size);
    file.set_sha256(BytesOf(fingerprint.sha256));
  }
  return absl::OkStatus();
}

absl::Status FileUpload::Select(const v1::SendFilesResponse& wanted) {
  for (const uint32_t index : wanted.missing()) {
    if (std::cmp_greater_equal(index, manifest_.files_size()))
      return absl::InternalError("the daemon asked for a file that was not offered");
    missing_.push_back(&manifest_.files(static_cast<int>(index)));
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::SendFilesRequest> FileUpload::NextChunk() {
  const v1::SendFilesRequest::File& file = *missing_.front();
  v1::SendFilesRequest request;
  ASSIGN_OR_RETURN(*request.mutable_chunk(), ReadChunk(SourceOf(file), offset_, file.size()));
  offset_ += request.chunk().size();
  if (offset_ == file.size()) {
    missing_.pop_front();
    offset_ = 0;
  }
  return request;
}

void FileUpload::Relocate(std::string root) {
  const FileRelocation relocation(manifest_, std::move(root));
  for (v1::ActorDef* actor : actors_) relocation.Apply(*actor);
  for (v1::ConstantDef* constant : constants_) relocation.Apply(*constant);
}

}  // namespace daglane::client
