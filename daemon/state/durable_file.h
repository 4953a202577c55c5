// Changes to files that outlast a power cut once they have returned.
#pragma once

#include <filesystem>

#include "core/base/file.h"

namespace daglane::daemon {

// What the names of unfinished files end in. A crash may leave some behind.
inline constexpr std::string_view kDraftEnding = ".draft";

// A file that is being written. It appears under its name whole, or not at all.
class DurableFile {
 public:
  static absl::StatusOr<DurableFile> Create(std::filesystem::path path);

  DurableFile(DurableFile&&) = default;
  ~DurableFile();

  absl::Status Append(std::string_view bytes) const;
  // Replaces any file of that name.
  absl::Status Finish();

 private:
  DurableFile(std::filesystem::path path, std::filesystem::path draft, UniqueFd file)
      : path_(std::move(path)), draft_(std::move(draft)), file_(std::move(file)) {}

  absl::Status Failure() const;

  std::filesystem::path path_;
  std::filesystem::path draft_;
  // It is open for as long as the draft exists.
  UniqueFd file_;
};

// A file that is not there counts as removed.
absl::Status RemoveDurably(const std::filesystem::path& path);

// Makes it and the folders above it, for this user alone, unless they exist.
absl::Status MakeFolderDurably(const std::filesystem::path& folder);

}  // namespace daglane::daemon
