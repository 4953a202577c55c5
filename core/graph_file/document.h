// A tree of scalars, lists and maps that remembers where each came from.
#pragma once

#include <daglane/value.h>

#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace daglane::client {

struct DocumentNode {
  enum class Kind : uint8_t { kNull, kScalar, kList, kMap };
  // How to read a scalar where any value may stand: by its look, as text, or as base64.
  enum class Style : uint8_t { kPlain, kQuoted, kBinary };

  Kind kind = Kind::kNull;
  Style style = Style::kPlain;
  // From 1, or 0 if it is not from a file.
  int line = 0;
  int column = 0;
  // As written, since only the schema can say whether `1e3` or `null` is a name.
  std::string text;
  // A map alternates keys and values. An alias is the same node again.
  std::vector<const DocumentNode*> children;
  // Set if the document was made from a Value: the part that this node stands for.
  std::optional<Value> literal;
};

class Document {
 public:
  // Parses YAML, or JSON. `name` is for messages.
  static absl::StatusOr<Document> Parse(std::string_view name, std::string_view text);
  static Document FromValue(const Value& value);

  // Its nodes point at one another, so it cannot be copied.
  Document(Document&&) noexcept = default;
  Document& operator=(Document&&) noexcept = default;

  const DocumentNode& root() const { return *root_; }

  // "graph.yaml:3:5", or empty if it is not from a file.
  std::string Where(const DocumentNode& node) const;

  // Replaces the field path with which a BadGraph starts by the place where that field stands. Any
  // other status is returned as it is.
  absl::Status Locate(const absl::Status& status) const;

 private:
  Document() = default;

  const DocumentNode* Add(const Value& value);

  std::string name_;
  std::deque<DocumentNode> nodes_;
  const DocumentNode* root_ = nullptr;
};

}  // namespace daglane::client
