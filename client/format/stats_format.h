// What a graph is doing, for `describe` and `top`.
#pragma once

#include <daglane/value.h>

#include <string>

#include "daglane/v1/service.pb.h"

namespace daglane::client {

std::string_view StateName(v1::State state);

// With the stats from `before`, rates, shares and percentiles are for the time since then.
// Otherwise there are totals in place of rates.
std::string FormatStats(const v1::GraphStats& now, const v1::GraphStats* before = nullptr);
Value StatsToValue(const v1::GraphStats& now, const v1::GraphStats* before = nullptr);

// Whether `now` goes on from `before`, rather than from a new start.
bool Continues(const v1::GraphStats& now, const v1::GraphStats& before);

}  // namespace daglane::client
