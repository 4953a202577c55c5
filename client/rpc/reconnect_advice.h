// What a client is told once its session has ended with its daemon.
#pragma once

#include <string_view>

namespace daglane::client {

inline constexpr std::string_view kReconnectAdvice =
    " To connect again once a daemon is there, call daglane.shutdown() and daglane.init() in "
    "Python, or make a new Client in C++.";

}  // namespace daglane::client
