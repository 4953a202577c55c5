// Stats in the text format of Prometheus. It does no I/O.
#pragma once

#include <span>
#include <string>

#include "daglane/v1/service.pb.h"

namespace daglane::daemon {

std::string FormatMetrics(const v1::NodeStats& node, std::span<const v1::GraphInfo> graphs);

}  // namespace daglane::daemon
