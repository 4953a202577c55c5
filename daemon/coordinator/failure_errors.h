// The errors with which a part's report ends a graph. Each names the task, the actor and the node.
#pragma once

#include <daglane/value.h>

#include "daglane/internal/peer.pb.h"

namespace daglane::daemon {

Value FailureError(const v1::Plan& plan, const internal::Report::Death& death);
Value FailureError(const v1::Plan& plan, const internal::Report::Loss& loss);

}  // namespace daglane::daemon
