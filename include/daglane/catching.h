// Keeps exceptions from crossing the ABI. Use it through <daglane/actor.h>.
#pragma once

#include <daglane/value.h>

#include <exception>
#include <typeinfo>

namespace daglane::detail {

// Runs user code, and turns its exception into an error. The worker demangles the type's name.
template <class Body>
daglane_value Catching(Body body) noexcept {
  try {
    return body().Detach();
  } catch (const std::exception& thrown) {
    return PackError({ErrorCode::kTaskFailed, thrown.what(), typeid(thrown).name()}).Detach();
  } catch (...) {
    return PackError({ErrorCode::kTaskFailed, "it threw something that is not a std::exception"})
        .Detach();
  }
}

}  // namespace daglane::detail
