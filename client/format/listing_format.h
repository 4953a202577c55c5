// Graphs and actors, as `list` and `describe` show them.
#pragma once

#include <daglane/value.h>

#include <string>

#include "daglane/v1/service.pb.h"

namespace daglane::client {

std::string FormatListing(const v1::ListResponse& all);
Value ListingToValue(const v1::ListResponse& all);

std::string FormatDescription(const v1::DescribeResponse& found);
Value DescriptionToValue(const v1::DescribeResponse& found);

}  // namespace daglane::client
