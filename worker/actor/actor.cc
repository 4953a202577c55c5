#include "worker/actor/actor.h"

#include <iostream>

#include "absl/strings/str_cat.h"
#include "core/base/text.h"

namespace daglane::worker {

absl::StatusOr<std::shared_ptr<Communicator>> Actor::LoadCommunicator(const Value& /*pickled*/,
                                                                      int /*rank*/, Gpu* /*gpu*/) {
  return absl::InvalidArgumentError("only a Python actor can use a Communicator");
}

absl::Status ConstructorFailure(const internal::Construct& request, const ErrorInfo& thrown) {
  std::cerr << thrown.traceback;
  return absl::UnknownError(absl::StrCat("the constructor of ", Quote(request.def().name()),
                                         " (node ", request.placement().node(),
                                         ") failed: ", thrown.type, ": ", thrown.message));
}

}  // namespace daglane::worker
