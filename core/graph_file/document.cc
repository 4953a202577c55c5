#include "core/graph_file/document.h"

#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/graph_file/yaml_parser.h"

namespace daglane::client {
namespace {

using Kind = DocumentNode::Kind;

// A field may be written `num_gpus` or `numGpus`.
bool SameField(std::string_view written, std::string_view field) {
  std::string snake;
  for (const char c : written) {
    if (absl::ascii_isupper(c)) snake += '_';
    snake += absl::ascii_tolower(c);
  }
  return written == field || snake == field;
}

// Follows one step of a path, and removes it from `path`.
const DocumentNode* Descend(const DocumentNode& node, std::string_view& path) {
  if (absl::ConsumePrefix(&path, "[")) {
    size_t index = node.children.size();
    const char* end = std::from_chars(path.begin(), path.end(), index).ptr;
    path.remove_prefix(std::min<size_t>(end - path.begin() + 1, path.size()));
    return node.kind == Kind::kList && index < node.children.size() ? node.children[index]
                                                                    : nullptr;
  }
  absl::ConsumePrefix(&path, ".");
  const std::string_view field = path.substr(0, path.find_first_of(".["));
  path.remove_prefix(field.size());
  for (size_t i = 0; node.kind == Kind::kMap && i < node.children.size(); i += 2) {
    if (SameField(node.children[i]->text, field)) return node.children[i + 1];
  }
  return nullptr;
}

bool IsFieldPath(std::string_view text) {
  const std::string_view first = text.substr(0, text.find_first_of(".["));
  constexpr std::array kFields = {"name",   "actors",  "inputs",  "constants",
                                  "tasks",  "outputs", "options", "communicators",
                                  "groups", "meshes",  "repeat",  "nodes"};
  return std::ranges::count(kFields, first) != 0;
}

}  // namespace

absl::StatusOr<Document> Document::Parse(std::string_view name, std::string_view text) {
  Document document;
  document.name_ = Printable(name);
  const absl::StatusOr<const DocumentNode*> root = ParseYaml(text, document.nodes_);
  if (!root.ok()) return BadGraph("", document.name_, ":", root.status().message());
  document.root_ = *root;
  return document;
}

Document Document::FromValue(const Value& value) {
  Document document;
  document.root_ = document.Add(value);
  return document;
}

const DocumentNode* Document::Add(const Value& value) {
  DocumentNode& node = nodes_.emplace_back(DocumentNode{.kind = Kind::kScalar, .literal = value});
  switch (value.kind()) {
    case Value::Kind::kNull:
      node.kind = Kind::kNull;
      break;
    case Value::Kind::kBool:
      node.text = value.AsBool() ? "true" : "false";
      break;
    case Value::Kind::kInt:
      node.text = absl::StrCat(value.AsInt());
      break;
    case Value::Kind::kFloat:
      node.text = absl::StrFormat("%.17g", value.AsFloat());
      break;
    case Value::Kind::kString:
      node.text = value.AsString();
      break;
    case Value::Kind::kList:
    case Value::Kind::kMap:
      node.kind = value.kind() == Value::Kind::kList ? Kind::kList : Kind::kMap;
      for (const Value& child : Value::Children(value.raw())) node.children.push_back(Add(child));
      break;
    default:
      break;
  }
  return &node;
}

std::string Document::Where(const DocumentNode& node) const {
  return node.line == 0 ? "" : absl::StrCat(name_, ":", node.line, ":", node.column);
}

absl::Status Document::Locate(const absl::Status& status) const {
  const size_t end = status.message().find(": ");
  std::string_view path = status.message().substr(0, end);
  if (end == std::string_view::npos || !IsFieldPath(path)) return status;
  // A field that was left out is reported at the nearest thing around it that was written.
  const DocumentNode* node = root_;
  while (!path.empty()) {
    const DocumentNode* child = Descend(*node, path);
    if (child == nullptr) break;
    node = child;
  }
  return {status.code(), absl::StrCat(Where(*node), status.message().substr(end))};
}

}  // namespace daglane::client
