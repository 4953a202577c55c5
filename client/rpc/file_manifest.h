// The files that are to go to another node, and their hashes.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "core/base/crypto.h"
#include "daglane/v1/graph.pb.h"

namespace daglane::client {

// Without "." or "..", or a slash at the end.
std::string NormalPath(const std::filesystem::path& path);

// The library or script in its `cpp` or `python`, or empty.
std::filesystem::path CodeFile(const v1::ActorDef& actor);

// Paths are absolute. What is not there is left out, and so is what lies in one of the folders in
// DAGLANE_SHARED_FOLDERS. Links to files are followed; links to folders inside a folder are not.
class FileManifest {
 public:
  enum class Contents { kEverything, kPythonSources };

  FileManifest();

  void AddFile(const std::filesystem::path& file);
  absl::Status AddFolder(const std::filesystem::path& folder, Contents contents);

  // Its code, what that can import, and its working folder.
  absl::Status AddFilesOf(const v1::ActorDef& actor);

  // From each normal path to the one by which it was named.
  const std::map<std::string, std::string>& files() const { return files_; }
  const std::set<std::string>& folders() const { return folders_; }

 private:
  absl::Status Walk(const std::filesystem::path& folder, Contents contents, bool is_top);

  std::set<std::string> shared_;
  std::map<std::string, std::string> files_;
  std::set<std::string> folders_;
  std::set<std::pair<std::string, Contents>> walked_;
};

// The chunk that starts at `offset`, in a file that should have `size` bytes.
absl::StatusOr<std::string> ReadChunk(const std::string& path, uint64_t offset, uint64_t size);

struct Fingerprint {
  uint64_t size;
  Digest sha256;
};

// This process reads a large file only once for as long as it is unchanged. It obeys the
// thread's CancellationScope.
absl::StatusOr<Fingerprint> FingerprintOf(const std::string& path);

}  // namespace daglane::client
