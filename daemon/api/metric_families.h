// Stats as Prometheus metrics. It does no I/O.
#pragma once

#include <prometheus/metric_family.h>

#include <span>
#include <vector>

#include "daglane/v1/service.pb.h"

namespace daglane::daemon {

std::vector<prometheus::MetricFamily> MetricsOf(const v1::NodeStats& node,
                                                std::span<const v1::GraphInfo> graphs);

}  // namespace daglane::daemon
