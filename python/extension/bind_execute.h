// Submitting executions and fetching their outputs: the part of the package that is on the fast
// path.
#pragma once

#include <memory>
#include <optional>

#include "feeder/feeder.h"
#include "python/extension/interpreter.h"

namespace daglane::python {

using Timeout = std::optional<double>;

// Copying more than this is worth letting other threads run.
inline constexpr size_t kLargestUnderGil = 64 << 10;

// Calls `attempt(deadline)` without the GIL until it succeeds or the time is up, and lets Python's
// signal handlers run between tries.
template <class Attempt>
bool Persist(Timeout timeout, const Attempt& attempt) {
  // Ray spells "no limit" as -1.
  const Deadline deadline = timeout == -1 ? kNever : DeadlineIn(timeout);
  while (true) {
    const Deadline until = std::min(deadline, Clock::now() + kSignalCheck);
    if (WithoutGil([&] { return attempt(until); })) return true;
    if (until == deadline) return false;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
}

// What a Python object that submits executions is built on: a graph's client, or an actor's.
class FeederOwner {
 public:
  virtual ~FeederOwner() = default;

  client::Feeder& feeder() const {
    RefuseForkedChild();
    return *feeder_;
  }

 protected:
  explicit FeederOwner(client::Feeder& feeder) : feeder_(&feeder) {}

 private:
  client::Feeder* feeder_;
};

// A ref that has its value already. It keeps the FeederOwner `source` alive.
nb::object RefOf(nb::object source, Value value);

void BindExecute(nb::module_& module);

}  // namespace daglane::python
