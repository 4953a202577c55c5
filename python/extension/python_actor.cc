// The worker's loop holds the GIL only inside an actor's code.
#include "python/extension/python_actor.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/error_value.h"
#include "core/value/proto_codec.h"
#include "core/value/python_type_tag.h"
#include "python/extension/array_conversion.h"
#include "python/extension/python_communicator.h"
#include "python/extension/python_reducer.h"
#include "python/extension/result_allocator.h"
#include "python/extension/value_conversion.h"
#include "worker/control/command_queue.h"
#include "worker/worker_loop.h"

namespace daglane::python {
namespace {

// The call that this thread is in, and the packer for its result.
thread_local const daglane_call* current_call = nullptr;
thread_local Packer* current_packer = nullptr;

class PythonActor final : public worker::Actor {
 public:
  explicit PythonActor(nb::object host) : host_(std::move(host)) { packer_.PackLongLists(); }

  ~PythonActor() override {
    const nb::gil_scoped_acquire gil;
    packer_.Clear();
    host_.reset();
  }

  absl::StatusOr<worker::Method> FindMethod(std::string_view name, size_t num_positional,
                                            std::span<const Value> keywords) override {
    const nb::gil_scoped_acquire gil;
    try {
      // The host keeps both alive, so the method can be dropped without the GIL.
      const nb::object found =
          host_.attr("find")(name, num_positional, nb::tuple(Unpack(Value::List(keywords))));
      const nb::handle callable = nb::object(found[0]);
      const nb::handle names = nb::object(found[1]);
      return [this, callable, names,
              forecasts = std::vector<ResultForecast>()](const daglane_call& call) mutable {
        forecasts.resize(call.num_results);
        return Invoke(callable, names, call, forecasts);
      };
    } catch (const nb::python_error& error) {
      return BadArgument(Describe(error).message);
    }
  }

  bool TakesPackedLists() const override { return true; }

  std::vector<ReducerFactory> Reducers() override { return {PythonReducers()}; }

  absl::StatusOr<std::shared_ptr<Communicator>> LoadCommunicator(const Value& pickled, int rank,
                                                                 Gpu* gpu) override {
    return python::LoadCommunicator(pickled, rank, gpu);
  }

 private:
  Value Invoke(nb::handle callable, nb::handle keywords, const daglane_call& call,
               std::span<ResultForecast> forecasts) {
    const nb::gil_scoped_acquire gil;
    const int gpu = call.gpu != nullptr ? call.gpu->ordinal : kNoGpu;
    current_call = &call;
    current_packer = &packer_;
    ResultAllocator allocator(call, forecasts, packer_);
    std::string_view doing;
    Value result = Catching(doing, [&] {
      EnterPython(gpu);
      // The last result has been sent by now.
      packer_.Clear();
      packer_.KeepOnGpu(gpu);
      doing = "cannot unpickle an argument: ";
      absl::InlinedVector<nb::object, 4> args;
      for (Value& arg : std::span(reinterpret_cast<Value*>(call.args),
                                  call.num_positional + call.num_keywords)) {
        args.push_back(Unpack(std::exchange(arg, {})));
      }
      doing = "";
      const nb::object returned = nb::steal(PyObject_Vectorcall(
          callable.ptr(), reinterpret_cast<PyObject**>(args.data()), call.num_positional,
          call.num_keywords == 0 ? nullptr : keywords.ptr()));
      if (!returned.is_valid()) throw nb::python_error();
      doing = "cannot pickle the result: ";
      return PackResults(returned, call.num_results);
    });
    current_call = nullptr;
    packer_.ForgetBorrowed();
    if (allocator.NeedsFinish(result))
      result = Catching("", [&] { return allocator.Finish(result), std::move(result); });
    if (gpu == kNoGpu) return result;
    return Catching("", [&] { return LeavePython(gpu), std::move(result); });
  }

  // What `body` returns, or as an error value, what it raised while it was `doing` something.
  template <class Body>
  static Value Catching(const std::string_view& doing, const Body& body) {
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

  // Several results are packed one by one, since each may go its own way.
  Value PackResults(nb::handle returned, size_t num_results) {
    if (num_results == 1) return packer_.Pack(returned);
    if (!PyTuple_Check(returned.ptr()) && !PyList_Check(returned.ptr())) {
      return PackError({ErrorCode::kTaskFailed,
                        absl::StrCat("num_returns is ", num_results, ", but it returned one ",
                                     nb::inst_name(returned).c_str())});
    }
    const nb::tuple items(returned);
    return Value::Container(Value::Kind::kList, items.size(),
                            [&](size_t i) { return packer_.Pack(items[i]); });
  }

  nb::object host_;
  Packer packer_;
};

absl::StatusOr<std::unique_ptr<worker::Actor>> Load(nb::handle make_host,
                                                    const internal::Construct& request,
                                                    worker::LazyGpuBackend& gpu) {
  const v1::ActorDef& def = request.def();
  ASSIGN_OR_RETURN(Value pickled_class, FromProto(def.pickled_class()));
  ASSIGN_OR_RETURN(Value init, FromProto(def.init()));
  std::vector<Value> args;
  for (const v1::Value& arg : def.init_args()) {
    ASSIGN_OR_RETURN(args.emplace_back(), FromProto(arg));
  }
  ASSIGN_OR_RETURN(init, gpu.Restore(std::move(init)));
  for (Value& arg : args) {
    ASSIGN_OR_RETURN(arg, gpu.Restore(std::move(arg)));
  }
  const int ordinal = gpu.opened() != nullptr ? gpu.opened()->ordinal() : kNoGpu;
  const nb::gil_scoped_acquire gil;
  bool loaded = false;
  try {
    const v1::Placement& placement = request.placement();
    const nb::object host =
        make_host(def.python(), Unpack(pickled_class), placement.name(), placement.node(),
                  std::vector(placement.gpus().begin(), placement.gpus().end()));
    loaded = true;
    EnterPython(ordinal);
    const Value list = Value::Container(Value::Kind::kList, args.size(),
                                        [&](size_t i) { return std::move(args[i]); });
    host.attr("construct")(Unpack(list), Unpack(init));
    return std::make_unique<PythonActor>(host);
  } catch (const nb::python_error& error) {
    const ErrorInfo thrown = Describe(error);
    if (loaded) return worker::ConstructorFailure(request, thrown);
    std::fputs(thrown.traceback.c_str(), stderr);
    return BadGraph("python", "cannot load ", Quote(def.python()), ": ", thrown.type, ": ",
                    thrown.message);
  }
}

nb::object BorrowOutput(const std::vector<int64_t>& shape, std::string_view dtype, uint32_t result,
                        bool for_torch, bool on_gpu) {
  if (current_call == nullptr)
    throw std::runtime_error("borrow_output can be called only from an actor's method");
  const auto* facts = std::ranges::find(detail::kDTypes, dtype, &detail::DTypeFacts::name);
  if (facts == detail::kDTypes.end())
    Check(BadArgument("there is no tensor dtype ", Quote(dtype), "."));
  // An actor without a GPU has no GPU channel to borrow from, so PyTorch allocates the tensor.
  if (on_gpu && current_call->gpu == nullptr) return nb::none();
  Value tensor = Value::Adopt((on_gpu ? current_call->gpu->borrow : current_call->borrow)(
      current_call, result, static_cast<uint8_t>(facts - detail::kDTypes.begin()), shape.data(),
      shape.size()));
  if (IsError(tensor)) Raise(tensor);
  current_packer->Expect(tensor);
  if (on_gpu) EnterPython(current_call->gpu->ordinal);
  return WrapTensor(
      WithPythonType(std::move(tensor), for_torch ? PythonType::kTorch : PythonType::kPlain)
          .AsTensor(),
      true);
}

const daglane_group& CurrentGroup() {
  if (current_call != nullptr && current_call->group != nullptr) return *current_call->group;
  throw std::runtime_error(
      "this is not the thread of a call in a group. Bind the calls, and pass them to together()");
}

// Whether writing to the view of `object` changes that object.
bool IsWritableView(nb::handle object, const Value& view, nb::handle keeper) {
  if (!view.is_tensor()) return false;
  if (PyMemoryView_Check(keeper.ptr())) return BufferOf(keeper).readonly == 0;
  return nb::cast<uintptr_t>(object.attr("data_ptr")()) ==
             reinterpret_cast<uintptr_t>(view.raw().data) &&
         nb::cast<bool>(object.attr("is_contiguous")());
}

// A wrong argument is passed on as something that is no tensor, so that every rank hears of it.
void RunCollective(const char* op, nb::handle attrs, nb::handle output, nb::handle input) {
  const daglane_group& group = CurrentGroup();
  const int gpu = current_call->gpu != nullptr ? current_call->gpu->ordinal : kNoGpu;
  Packer packer;
  packer.KeepOnGpu(gpu);
  const Value settings = packer.Pack(attrs);
  const Value in = packer.Pack(input);
  nb::object keeper;
  Value out = ViewArray(output, gpu, keeper);
  if (!IsWritableView(output, out, keeper)) out = {};
  if (gpu != kNoGpu) LeavePython(gpu);
  const Value failure = WithoutGil([&, call = current_call] {
    return Value::Adopt(group.run(call, op, &settings.raw(), &in.raw(), &out.raw()));
  });
  if (gpu != kNoGpu) EnterPython(gpu);
  if (IsError(failure)) Raise(failure);
}

}  // namespace

void BindWorker(nb::module_& module) {
  module.def("run_worker", [](nb::handle make_host, std::vector<std::string> python_paths) {
    Check(WithoutGil([&] {
      return worker::RunWorker(
          [&](const internal::Construct& request, worker::LazyGpuBackend& gpu) {
            return Load(make_host, request, gpu);
          },
          std::move(python_paths));
    }));
  });
  module.def("end_worker", &worker::KillProcessGroup);
  module.def("run_collective", &RunCollective, nb::arg(), nb::arg().none(), nb::arg().none(),
             nb::arg().none());
  module.def("place_in_group",
             [] { return nb::make_tuple(CurrentGroup().rank, CurrentGroup().size); });
  module.def("borrow_output", &BorrowOutput);
  module.def("current_execution",
             [] { return current_call == nullptr ? -1 : current_call->execution; });
}

}  // namespace daglane::python
