// Submitting executions and fetching their outputs: the part of the package that is on the fast
// path.
#pragma once

#include <memory>

#include "feeder/feeder.h"
#include "python/extension/interpreter.h"

namespace daglane::python {

// What a Python object that submits executions is built on: a graph's client, or an actor's.
class Fed {
 public:
  virtual ~Fed() = default;

  client::Feeder& feeder() const {
    RefuseForkedChild();
    return *feeder_;
  }

 protected:
  explicit Fed(client::Feeder& feeder) : feeder_(&feeder) {}

 private:
  client::Feeder* feeder_;
};

}  // namespace daglane::python
