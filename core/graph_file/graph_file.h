// Graph files and cluster files.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "core/graph_file/document.h"
#include "core/value/value_type.h"
#include "daglane/v1/graph.pb.h"
#include "google/protobuf/message.h"

namespace daglane::client {

// Fills `message` from a YAML or JSON file, and returns the document for locating later errors.
absl::StatusOr<Document> LoadFile(const std::string& path, google::protobuf::Message& message);

// A graph, and the file that it came from if it did.
struct GraphSource {
  // Paths in the graph become absolute, and its name defaults to the file's stem.
  static absl::StatusOr<GraphSource> Load(const std::string& path);

  // Adds to the graph from a Value in the shape of a graph file. Its paths are taken from the
  // current directory. If it fails, the graph is unchanged.
  absl::Status Merge(const Value& fragment);

  // Gives an error about this graph the file, line and column of its cause.
  absl::Status Locate(const absl::Status& status) const {
    return document ? document->Locate(status) : status;
  }

  v1::GraphDef def;
  std::shared_ptr<const Document> document;
};

// Makes relative paths absolute, as seen from `folder`, which may itself be relative or empty.
void ResolvePaths(const std::filesystem::path& folder, v1::ActorDef& actor);
void ResolvePaths(const std::filesystem::path& folder, v1::GraphDef& graph);

// The types of the constants that are files, from their headers. With `skip_missing`, a file that
// is not there is left out rather than refused.
absl::StatusOr<absl::flat_hash_map<std::string, ValueType>> InspectConstantFiles(
    const v1::GraphDef& graph, bool skip_missing);

}  // namespace daglane::client
