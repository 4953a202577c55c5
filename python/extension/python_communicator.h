// A daglane.Communicator, behind the interface that NCCL has.
#pragma once

#include "transport/gpu.h"

namespace daglane::python {

// `gpu` may be null. Neither this nor the communicator's methods need the GIL.
absl::StatusOr<std::shared_ptr<Communicator>> LoadCommunicator(const Value& pickled, int rank,
                                                               Gpu* gpu);

}  // namespace daglane::python
