// Planning again when another daemon has been quicker.
#pragma once

#include <functional>

#include "core/async/async.h"
#include "core/base/crypto.h"

namespace daglane::daemon {

// No lock spans the cluster, so two daemons may give away the same GPU. The node that has it
// refuses the later, which then plans again.
template <class Result>
Async<absl::StatusOr<Result>> UntilUncontested(
    std::function<Async<absl::StatusOr<Result>>()> attempt) {
  constexpr uint32_t kMostTries = 64;
  for (uint32_t tries = 1;; ++tries) {
    absl::StatusOr<Result> result = co_await attempt();
    if (!absl::IsOutOfRange(result.status())) co_return result;
    if (tries == kMostTries) co_return absl::ResourceExhaustedError(result.status().message());
    co_await Sleep(std::chrono::milliseconds(RandomNumber() % (4 * tries)));
  }
}

}  // namespace daglane::daemon
