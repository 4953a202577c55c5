// A plan for people and for programs.
#pragma once

#include <daglane/value.h>

#include <string>

#include "daglane/v1/plan.pb.h"

namespace daglane::scheduler {

// In plan_text.cc.
std::string FormatPlanText(const v1::Plan& plan);
// One line for each, or nothing.
std::string FormatWarnings(const v1::Plan& plan);

// In plan_json.cc. It has names where the plan has positions.
Value PlanToValue(const v1::Plan& plan);

// Whether a diagram shows the number and the size of each channel's slots.
enum class ChannelDetails { kHidden, kShown };

// In plan_diagram.cc. Tasks are grouped by actor. Each arrow shows its value, type and transport,
// and a legend gives each reason for a transport once.
std::string FormatPlanDot(const v1::Plan& plan, ChannelDetails details = ChannelDetails::kHidden);
std::string FormatPlanMermaid(const v1::Plan& plan,
                              ChannelDetails details = ChannelDetails::kHidden);

}  // namespace daglane::scheduler
