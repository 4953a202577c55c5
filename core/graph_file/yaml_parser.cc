#include "core/graph_file/yaml_parser.h"

#include <yaml.h>

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/strip.h"
#include "core/base/limits.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/graph_file/yaml_text.h"

namespace daglane::client {
namespace {

using Kind = DocumentNode::Kind;
using Style = DocumentNode::Style;

// A value may nest 64 deep, a few levels down in a graph.
constexpr size_t kDeepest = kMaxDepth + 8;
constexpr uint64_t kNodeWeight = 32;

std::string_view Text(const yaml_char_t* text) {
  return text == nullptr ? "" : reinterpret_cast<const char*>(text);
}

template <typename... Parts>
absl::Status Refuse(const DocumentNode& node, const Parts&... why) {
  return BadArgument(node.line, ":", node.column, ": ", why..., ".");
}

// Refuses duplicates, and replaces `<<: *other` by those of its entries that are not overridden.
absl::Status ResolveKeys(DocumentNode& map) {
  absl::flat_hash_set<std::string_view> keys;
  std::vector<const DocumentNode*> entries;
  std::vector<const DocumentNode*> merged;
  entries.reserve(map.children.size());
  for (size_t i = 0; i < map.children.size(); i += 2) {
    const DocumentNode* key = map.children[i];
    const DocumentNode* value = map.children[i + 1];
    if (key->kind == Kind::kList || key->kind == Kind::kMap) {
      return Refuse(*key, "a key must be text");
    }
    if (key->text != "<<" || key->style != Style::kPlain) {
      if (!keys.insert(key->text).second) return Refuse(*key, Quote(key->text), " appears twice");
      entries.insert(entries.end(), {key, value});
    } else if (value->kind == Kind::kList) {
      merged.insert(merged.end(), value->children.begin(), value->children.end());
    } else {
      merged.push_back(value);
    }
  }
  for (const DocumentNode* other : merged) {
    if (other->kind != Kind::kMap) return Refuse(*other, "only maps can be merged with '<<'");
    for (size_t i = 0; i < other->children.size(); i += 2) {
      if (keys.insert(other->children[i]->text).second) {
        entries.insert(entries.end(), {other->children[i], other->children[i + 1]});
      }
    }
  }
  map.children = std::move(entries);
  return absl::OkStatus();
}

class TreeBuilder {
 public:
  TreeBuilder(size_t text_size, std::deque<DocumentNode>& nodes)
      : nodes_(nodes), budget_((32 << 20) + (kNodeWeight * text_size)) {}

  const DocumentNode* root() const { return root_; }

  absl::Status Take(const yaml_event_t& event) {
    const DocumentNode place{.line = static_cast<int>(event.start_mark.line) + 1,
                             .column = static_cast<int>(event.start_mark.column) + 1};
    switch (event.type) {
      case YAML_SCALAR_EVENT:
        return AddScalar(place, event);
      case YAML_ALIAS_EVENT:
        return AddAlias(place, Text(event.data.alias.anchor));
      case YAML_SEQUENCE_START_EVENT:
        return Open(place, Kind::kList, Text(event.data.sequence_start.anchor));
      case YAML_MAPPING_START_EVENT:
        return Open(place, Kind::kMap, Text(event.data.mapping_start.anchor));
      case YAML_MAPPING_END_EVENT:
        RETURN_IF_ERROR(ResolveKeys(*open_.back().tree.node));
        return Close();
      case YAML_SEQUENCE_END_EVENT:
        return Close();
      default:
        return absl::OkStatus();
    }
  }

 private:
  // A node, with the size and depth that it has once its aliases are expanded.
  struct Tree {
    DocumentNode* node = nullptr;
    uint64_t weight = 0;
    size_t depth = 0;
  };

  struct Unfinished {
    Tree tree;
    std::string anchor;
  };

  absl::Status AddScalar(const DocumentNode& place, const yaml_event_t& event) {
    const auto& scalar = event.data.scalar;
    DocumentNode& node = nodes_.emplace_back(place);
    node.kind = Kind::kScalar;
    node.text.assign(reinterpret_cast<const char*>(scalar.value), scalar.length);
    std::string_view tag = Text(scalar.tag);
    absl::ConsumePrefix(&tag, "tag:yaml.org,2002:");
    if (tag.empty() && scalar.style == YAML_PLAIN_SCALAR_STYLE) {
      if (node.text == "~") node.text.clear();
      constexpr std::array<std::string_view, 4> kNulls = {"", "null", "Null", "NULL"};
      if (std::ranges::count(kNulls, node.text) != 0) node.kind = Kind::kNull;
    } else if (tag.empty() || tag == "!" || tag == "str") {
      node.style = Style::kQuoted;
    } else if (tag == "binary") {
      node.style = Style::kBinary;
    } else {
      return Refuse(place, "the tag ", Quote(tag),
                    " is not supported; only !!str and !!binary are");
    }
    return Finish({&node, kNodeWeight + scalar.length}, Text(scalar.anchor));
  }

  absl::Status AddAlias(const DocumentNode& place, std::string_view anchor) {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) return Refuse(place, "there is no anchor ", Quote(anchor));
    const Tree target = found->second;
    if (target.node == nullptr) {
      return Refuse(place, "this alias refers to something that contains it");
    }
    if (target.weight > budget_) return Refuse(place, "aliases expand this file beyond reason");
    budget_ -= target.weight;
    RETURN_IF_ERROR(CheckDepth(place, target.depth));
    return Finish(target, "");
  }

  absl::Status CheckDepth(const DocumentNode& place, size_t more) const {
    if (open_.size() + more <= kDeepest) return absl::OkStatus();
    return Refuse(place, "lists and maps may nest at most 64 deep");
  }

  // The compiler checks these too, but only once a file that may be far longer has been read.
  absl::Status CheckLength(const DocumentNode& list, const DocumentNode& item) const {
    if (open_.size() != 2 || list.kind != Kind::kList) return absl::OkStatus();
    const DocumentNode& top = *open_.front().tree.node;
    if (top.kind != Kind::kMap || top.children.size() % 2 == 0) return absl::OkStatus();
    const std::string& field = top.children.back()->text;
    for (const auto& [name, most] : {std::pair("tasks", kMaxTasks), {"actors", kMaxActors}}) {
      if (std::ssize(list.children) > most && field == name) {
        return Refuse(item, "a graph may have at most ", most, " ", name);
      }
    }
    return absl::OkStatus();
  }

  absl::Status Open(const DocumentNode& place, Kind kind, std::string_view anchor) {
    RETURN_IF_ERROR(CheckDepth(place, 1));
    nodes_.emplace_back(place).kind = kind;
    open_.push_back({{&nodes_.back(), kNodeWeight, 1}, std::string(anchor)});
    if (!anchor.empty()) anchors_[anchor] = {};
    return absl::OkStatus();
  }

  absl::Status Close() {
    const Unfinished closed = std::move(open_.back());
    open_.pop_back();
    return Finish(closed.tree, closed.anchor);
  }

  absl::Status Finish(Tree tree, std::string_view anchor) {
    if (!anchor.empty()) anchors_[anchor] = tree;
    if (open_.empty()) {
      if (std::exchange(root_, tree.node) == nullptr) return absl::OkStatus();
      return Refuse(*tree.node, "the file should end before this; it may hold only one document");
    }
    Tree& parent = open_.back().tree;
    parent.node->children.push_back(tree.node);
    parent.weight += tree.weight;
    parent.depth = std::max(parent.depth, tree.depth + 1);
    return CheckLength(*parent.node, *tree.node);
  }

  std::deque<DocumentNode>& nodes_;
  // How much more aliases may add.
  uint64_t budget_;
  std::vector<Unfinished> open_;
  // An anchor whose node is still open has an empty tree.
  absl::flat_hash_map<std::string, Tree> anchors_;
  const DocumentNode* root_ = nullptr;
};

absl::Status SyntaxError(const yaml_parser_t& parser, std::string_view text) {
  if (parser.error == YAML_MEMORY_ERROR) return BadArgument("1:1: there is no memory to read it.");
  if (parser.error == YAML_READER_ERROR) {
    const std::string_view before = text.substr(0, parser.problem_offset);
    return BadArgument(
        std::ranges::count(before, '\n') + 1, ":", before.size() - before.rfind('\n'), ": ",
        IsUtf8(text) ? "this control character must be written as an escape, in double quotes."
                     : "this text is not UTF-8. Save the file as UTF-8.");
  }
  const yaml_mark_t& mark = parser.problem_mark;
  const std::string context =
      parser.context == nullptr
          ? ""
          : absl::StrCat(" ", parser.context, " from line ", parser.context_mark.line + 1);
  return BadArgument(mark.line + 1, ":", mark.column + 1, ": ", parser.problem, context, ".",
                     LikelyCause(text, mark.line));
}

}  // namespace

absl::StatusOr<const DocumentNode*> ParseYaml(std::string_view text,
                                              std::deque<DocumentNode>& nodes) {
  const std::string normal = NormaliseYaml(text);
  yaml_parser_t parser;
  yaml_parser_initialize(&parser);
  const absl::Cleanup free_parser = [&] { yaml_parser_delete(&parser); };
  yaml_parser_set_input_string(&parser, reinterpret_cast<const yaml_char_t*>(normal.data()),
                               normal.size());
  TreeBuilder builder(normal.size(), nodes);
  while (true) {
    yaml_event_t event;
    if (yaml_parser_parse(&parser, &event) == 0) return SyntaxError(parser, normal);
    const absl::Cleanup free_event = [&] { yaml_event_delete(&event); };
    if (event.type == YAML_STREAM_END_EVENT) break;
    RETURN_IF_ERROR(builder.Take(event));
  }
  if (builder.root() == nullptr) return BadArgument("1:1: the file is empty.");
  return builder.root();
}

}  // namespace daglane::client
