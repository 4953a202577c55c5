// What a Python method has returned or raised, as the worker takes it. All of this needs the GIL.
#pragma once

#include <daglane/request.h>

#include <string_view>

#include "core/value/error_value.h"
#include "python/extension/value_conversion.h"

namespace daglane::python {

// What `body` returns, or as an error value, what it raised while it was `doing` something.
template <class Body>
Value CatchPython(const std::string_view& doing, const Body& body) {
  return CatchErrors([&] {
    try {
      return body();
    } catch (const nb::python_error& error) {
      ErrorInfo info = Describe(error);
      info.message.insert(0, doing);
      return PackError(info);
    }
  });
}

// How a call's result is made up.
struct ResultForm {
  static ResultForm Of(const daglane_call& call) {
    return {call.num_results, call.batch_size != 0,
            call.gpu != nullptr ? call.gpu->ordinal : kNoGpu};
  }

  // Gives an error value if it cannot. The parts that go their own ways are packed one by one.
  Value Pack(nb::handle returned, Packer& packer) const;

  uint32_t num_results;
  bool is_batch;
  int gpu;
};

// The result of a call that may be running together with others. It is copied as it is set, so that
// it depends on nothing that they can change.
class PendingResult {
 public:
  explicit PendingResult(const daglane_call& call)
      : form_(ResultForm::Of(call)), promise_(call.defer(&call)) {}

  // Call one of these, once.
  void Set(nb::handle returned, Packer& packer);
  void Fail(Value error) { promise_.Set(std::move(error)); }

 private:
  ResultForm form_;
  Promise promise_;
};

void BindResults(nb::module_& module);

}  // namespace daglane::python
