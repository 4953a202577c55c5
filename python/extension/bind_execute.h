// Submitting executions and fetching their outputs: the part of the package that is on the fast
// path.
#pragma once

#include <memory>

#include "feeder/feeder.h"
#include "python/extension/interpreter.h"

namespace daglane::python {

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

void BindExecute(nb::module_& module);

}  // namespace daglane::python
