// How a message about a worker's death goes on to quote its log. Callers who may see no log get the
// message up to there.
#pragma once

#include <string_view>

namespace daglane::daemon {

inline constexpr std::string_view kLastPrinted = " It last printed ";

}  // namespace daglane::daemon
