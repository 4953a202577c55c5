// The labels of nodes, as plans and messages use them.
#pragma once

#include <algorithm>
#include <map>
#include <string>

#include "absl/strings/str_join.h"
#include "core/base/label_selector.h"
#include "google/protobuf/map.h"

namespace daglane::scheduler {

using Labels = google::protobuf::Map<std::string, std::string>;

// Whether a node that has `labels` fits every condition of the selector.
inline bool Selects(const Labels& selector, const Labels& labels) {
  return std::ranges::all_of(selector, [&](const auto& entry) {
    const absl::StatusOr<LabelCondition> condition = LabelCondition::Parse(entry.second);
    const auto found = labels.find(entry.first);
    return condition.ok() && condition->Admits(found != labels.end() ? &found->second : nullptr);
  });
}

// "disk=ssd, zone=a".
inline std::string FormatLabels(const Labels& labels) {
  return absl::StrJoin(std::map<std::string, std::string>(labels.begin(), labels.end()), ", ",
                       absl::PairFormatter("="));
}

}  // namespace daglane::scheduler
