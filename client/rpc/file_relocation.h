// Points the paths of actors and constants at the copies that a daemon has of their files.
#pragma once

#include <string>

#include "absl/container/flat_hash_set.h"
#include "daglane/v1/service.pb.h"

namespace daglane::client {

class FileRelocation {
 public:
  // The manifest's files and folders are under `root`. Other paths stay as they are.
  FileRelocation(const v1::SendFilesRequest& manifest, std::string root);

  void Apply(v1::ActorDef& actor) const;
  void Apply(v1::ConstantDef& constant) const;

 private:
  std::string Relocated(std::string_view path) const;

  const std::string root_;
  absl::flat_hash_set<std::string> copied_;
};

}  // namespace daglane::client
