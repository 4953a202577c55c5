#include "client/rpc/file_relocation.h"

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/rpc/file_manifest.h"

namespace daglane::client {
namespace {

bool HoldsDaglane(const std::filesystem::path& folder) {
  std::error_code ignored;
  return std::filesystem::exists(folder / "daglane/__init__.py", ignored);
}

}  // namespace

FileRelocation::FileRelocation(const v1::SendFilesRequest& manifest, std::string root)
    : root_(std::move(root)), copied_(manifest.folders().begin(), manifest.folders().end()) {
  for (const v1::SendFilesRequest::File& file : manifest.files()) copied_.insert(file.path());
}

std::string FileRelocation::Relocated(std::string_view path) const {
  const std::string normal = NormalPath(path);
  return copied_.contains(normal) ? root_ + normal : std::string(path);
}

void FileRelocation::Apply(v1::ConstantDef& constant) const {
  if (constant.has_file()) constant.set_file(Relocated(constant.file()));
}

void FileRelocation::Apply(v1::ActorDef& actor) const {
  if (const std::string file = CodeFile(actor); !file.empty())
    (actor.has_cpp() ? actor.mutable_cpp() : actor.mutable_python())
        ->replace(0, file.size(), Relocated(file));
  if (!actor.has_runtime_env()) return;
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
