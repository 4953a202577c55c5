#include "client/rpc/file_upload.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/base/code_reference.h"
#include "core/base/status.h"

namespace daglane::client {
namespace {

using Contents = FileManifest::Contents;

// The library or script in its `cpp` or `python`, or empty.
std::filesystem::path CodeFile(const v1::ActorDef& actor) {
  const std::string_view file =
      SplitCodeReference(actor.has_cpp() ? actor.cpp() : actor.python()).file;
  return file.starts_with('/') ? file : "";
}

bool HoldsDaglane(const std::filesystem::path& folder) {
  std::error_code ignored;
  return std::filesystem::exists(folder / "daglane/__init__.py", ignored);
}

}  // namespace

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
  return root_;
}

absl::Status FileUpload::Gather() {
  for (const v1::ActorDef* actor : actors_) {
    const v1::RuntimeEnv& env = actor->runtime_env();
    list_.AddFile(CodeFile(*actor));
    // A script can import its neighbours.
    if (actor->has_python())
      RETURN_IF_ERROR(list_.AddFolder(CodeFile(*actor).parent_path(), Contents::kPythonSources));
    for (const std::string& folder : env.sources())
      RETURN_IF_ERROR(list_.AddFolder(folder, Contents::kPythonSources));
    if (std::ranges::count(env.sources(), NormalPath(env.working_dir()), NormalPath) == 0)
      RETURN_IF_ERROR(list_.AddFolder(env.working_dir(), Contents::kEverything));
  }
  for (const v1::ConstantDef* constant : constants_) list_.AddFile(constant->file());
  return absl::OkStatus();
}

absl::Status FileUpload::MakeManifest() {
  RETURN_IF_ERROR(Gather());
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
  ASSIGN_OR_RETURN(*request.mutable_chunk(),
                   ReadChunk(list_.files().at(file.path()), offset_, file.size()));
  offset_ += request.chunk().size();
  if (offset_ == file.size()) {
    missing_.pop_front();
    offset_ = 0;
  }
  return request;
}

void FileUpload::Relocate(std::string root) {
  root_ = std::move(root);
  for (v1::ActorDef* actor : actors_) Relocate(*actor);
  for (v1::ConstantDef* constant : constants_) {
    if (constant->has_file()) constant->set_file(Relocated(constant->file()));
  }
}

std::string FileUpload::Relocated(std::string_view path) const {
  return list_.Covers(path) ? root_ + NormalPath(path) : std::string(path);
}

void FileUpload::Relocate(v1::ActorDef& actor) const {
  if (const std::string file = CodeFile(actor); !file.empty())
    (actor.has_cpp() ? actor.mutable_cpp() : actor.mutable_python())
        ->replace(0, file.size(), Relocated(file));
  v1::RuntimeEnv& env = *actor.mutable_runtime_env();
  env.set_working_dir(Relocated(env.working_dir()));
  for (std::string& folder : *env.mutable_sources()) folder = Relocated(folder);
  if (const auto path = env.mutable_env_vars()->find("PYTHONPATH"); path != env.env_vars().end()) {
    std::vector<std::string> folders;
    for (const std::string_view folder : absl::StrSplit(path->second, ':')) {
      // A copy leaves out Daglane and the packages that were installed with it, so the node must
      // also look in its own folder of that name.
      if (folders.emplace_back(Relocated(folder)) != folder && HoldsDaglane(folder))
        folders.emplace_back(folder);
    }
    path->second = absl::StrJoin(folders, ":");
  }
}

}  // namespace daglane::client
