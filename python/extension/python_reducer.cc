#include "python/extension/python_reducer.h"

#include "core/value/error_value.h"
#include "core/value/wire_codec.h"
#include "python/extension/value_conversion.h"
#include "worker/actor/foreign_reducer.h"

namespace daglane::python {
namespace {

// In the order of the ABI's methods.
constexpr std::array kMethods = {"lift", "reduce", "initial", "accumulate", "finish"};

class PythonReducer final : public worker::ForeignReducer {
 public:
  explicit PythonReducer(const Value& pickled) {
    static nb::handle load;
    const nb::gil_scoped_acquire gil;
    try {
      self_ = Imported(load, "daglane._pickling", "unpickle")(Unpack(pickled));
    } catch (const nb::python_error& error) {
      const ErrorInfo raised = Describe(error);
      throw Error(raised.code, raised.type + ": " + raised.message);
    }
  }
  PythonReducer(const PythonReducer&) = delete;
  PythonReducer& operator=(const PythonReducer&) = delete;

  ~PythonReducer() override {
    const nb::gil_scoped_acquire gil;
    self_.reset();
  }

 private:
  Value Invoke(uint32_t method, std::span<Value> args) override {
    const nb::gil_scoped_acquire gil;
    try {
      nb::list unpacked;
      for (Value& arg : args) unpacked.append(Unpack(std::exchange(arg, {})));
      const nb::object returned = self_.attr(kMethods.at(method))(*unpacked);
      Packer packer;
      return Settle(packer.Pack(returned));
    } catch (const nb::python_error& error) {
      return PackError(Describe(error));
    }
  }

  nb::object self_;
};

}  // namespace

ReducerFactory PythonReducers() {
  return {std::string(kPythonReducer),
          [](const Value& params) { return std::make_unique<PythonReducer>(params); }};
}

}  // namespace daglane::python
