// YAML or JSON text to DocumentNodes.
#pragma once

#include <deque>
#include <string_view>

#include "core/graph_file/document.h"

namespace daglane::client {

// Adds the nodes to `nodes` and returns the root. Merge keys are applied. Duplicate keys, deep
// nesting, and aliases that would expand out of all proportion are refused. An error starts with
// "LINE:COLUMN: ".
absl::StatusOr<const DocumentNode*> ParseYaml(std::string_view text,
                                              std::deque<DocumentNode>& nodes);

}  // namespace daglane::client
