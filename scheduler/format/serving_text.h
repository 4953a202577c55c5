// The words in which a plan's text and diagrams say how it serves.
#pragma once

#include <string>
#include <vector>

#include "daglane/v1/plan.pb.h"

namespace daglane::scheduler {

// Each gives phrases such as "batches of up to 16", or none.
std::vector<std::string> ServingPhrases(const v1::Plan& plan, const v1::PlannedTask& task);
std::vector<std::string> ServingPhrases(const v1::Plan& plan, const v1::Placement& actor);
std::vector<std::string> ServingPhrases(const v1::Plan& plan);

}  // namespace daglane::scheduler
