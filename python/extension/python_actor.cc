// The worker's loop holds the GIL only inside an actor's code.
#include "python/extension/python_actor.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "core/base/limits.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/error_value.h"
#include "core/value/proto_codec.h"
#include "core/value/python_type_tag.h"
#include "python/extension/array_conversion.h"
#include "python/extension/method_results.h"
#include "python/extension/python_communicator.h"
#include "python/extension/python_reducer.h"
#include "python/extension/result_allocator.h"
#include "python/extension/value_conversion.h"
#include "worker/control/this_worker.h"
#include "worker/program/task.h"
#include "worker/worker_loop.h"

namespace daglane::python {
namespace {

// The call that this thread is in, and the packer for its result.
thread_local const daglane_call* current_call = nullptr;
thread_local Packer* current_packer = nullptr;

// The Python objects for the requests of the call that this thread is in. Each is made at first
// use.
nb::list CurrentRequests() {
  static nb::handle request_class;
  nb::list requests;
  if (current_call == nullptr) return requests;
  for (daglane_request* request :
       std::span(current_call->requests, std::max(current_call->batch_size, 1U))) {
    if (request->state == nullptr) {
      nb::object made = Imported(request_class, "daglane._requests", "Request")(request->id);
      // Making it has let other threads run.
      if (request->state == nullptr) request->state = made.release().ptr();
      request->release = [](void* state) {
        const nb::gil_scoped_acquire gil;
        const nb::object ended = nb::steal(static_cast<PyObject*>(state));
        CatchPython("", [&] { return ended.attr("_release")(), Value(); });
      };
    }
    const nb::handle object(static_cast<PyObject*>(request->state));
    object.attr("step") = request->step;
    requests.append(object);
  }
  return requests;
}

class PythonActor final : public worker::Actor {
 public:
  PythonActor(nb::object host, const v1::ActorDef& def)
      : host_(std::move(host)),
        default_concurrency_(
            nb::cast<bool>(host_.attr("has_async_methods")) ? kDefaultAsyncConcurrency : 1),
        is_concurrent_(def.max_concurrency() > 1) {
    packer_.PackLongLists();
  }

  ~PythonActor() override {
    const nb::gil_scoped_acquire gil;
    packer_.Clear();
    host_.reset();
  }

  worker::MethodTraits TraitsOf(std::string_view name) override {
    const nb::gil_scoped_acquire gil;
    worker::MethodTraits traits;
    CatchPython("", [&] {
      const nb::object declared = host_.attr("traits")(name);
      traits.settings.set_batch(nb::cast<int>(declared.attr("batch")));
      traits.settings.set_max_wait_seconds(nb::cast<double>(declared.attr("max_wait")));
      traits.settings.set_latest(nb::cast<bool>(declared.attr("latest")));
      traits.settings.set_generator(nb::cast<bool>(declared.attr("generator")));
      traits.is_async = nb::cast<bool>(declared.attr("is_async"));
      return Value();
    });
    return traits;
  }

  int DefaultConcurrency() const override { return default_concurrency_; }

  void Interrupt() override {
    const nb::gil_scoped_acquire gil;
    CatchPython("", [&] { return host_.attr("interrupt")(), Value(); });
  }

  absl::StatusOr<worker::Method> FindMethod(std::string_view name, size_t num_positional,
                                            std::span<const Value> keywords) override {
    const bool is_async = TraitsOf(name).is_async;
    const nb::gil_scoped_acquire gil;
    try {
      // The host keeps both alive, so the method can be dropped without the GIL.
      const nb::object found =
          host_.attr("find")(name, num_positional, nb::tuple(Unpack(Value::List(keywords))));
      const Callee callee{nb::object(found[0]), nb::object(found[1])};
      if (is_async || is_concurrent_)
        return std::bind_front(&PythonActor::InvokeConcurrently, this, callee, is_async);
      return [this, callee,
              forecasts = std::vector<ResultForecast>()](const daglane_call& call) mutable {
        forecasts.resize(call.num_results);
        return Invoke(callee, call, forecasts);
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
  struct Callee {
    nb::handle function;
    nb::handle keywords;

    // Keeps `doing` up to date for messages.
    nb::object Call(const daglane_call& call, std::string_view& doing) const {
      doing = "cannot unpickle an argument: ";
      absl::InlinedVector<nb::object, 4> args;
      for (Value& arg : std::span(reinterpret_cast<Value*>(call.args),
                                  call.num_positional + call.num_keywords)) {
        args.push_back(Unpack(std::exchange(arg, {})));
      }
      doing = "";
      return Steal(PyObject_Vectorcall(function.ptr(), reinterpret_cast<PyObject**>(args.data()),
                                       call.num_positional,
                                       call.num_keywords == 0 ? nullptr : keywords.ptr()));
    }
  };

  Value Invoke(const Callee& callee, const daglane_call& call,
               std::span<ResultForecast> forecasts) {
    const nb::gil_scoped_acquire gil;
    const ResultForm form = ResultForm::Of(call);
    current_call = &call;
    current_packer = &packer_;
    ResultAllocator allocator(call, forecasts, packer_);
    std::string_view doing;
    Value result = CatchPython(doing, [&] {
      EnterPython(form.gpu);
      // The last result has been sent by now.
      packer_.Clear();
      packer_.KeepOnGpu(form.gpu);
      return form.Pack(callee.Call(call, doing), packer_);
    });
    current_call = nullptr;
    packer_.ForgetBorrowed();
    if (allocator.NeedsFinish(result))
      result = CatchPython("", [&] { return allocator.Finish(result), std::move(result); });
    if (form.gpu == kNoGpu) return result;
    return CatchPython("", [&] { return LeavePython(form.gpu), std::move(result); });
  }

  // Several threads may be in here. An async method gives a coroutine, which the host runs.
  Value InvokeConcurrently(const Callee& callee, bool is_async, const daglane_call& call) {
    const nb::gil_scoped_acquire gil;
    Packer packer;
    current_call = &call;
    current_packer = &packer;
    std::string_view doing;
    Value failure = CatchPython(doing, [&] {
      EnterPython(ResultForm::Of(call).gpu);
      const nb::object returned = callee.Call(call, doing);
      is_async ? void(host_.attr("start")(returned, PendingResult(call)))
               : PendingResult(call).Set(returned, packer);
      return Value();
    });
    current_call = nullptr;
    return failure;
  }

  nb::object host_;
  const int default_concurrency_;
  const bool is_concurrent_;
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
    host.attr("construct")(Unpack(list), Unpack(init), def.has_max_concurrency());
    return std::make_unique<PythonActor>(host, def);
  } catch (const nb::python_error& error) {
    const ErrorInfo thrown = Describe(error);
    if (loaded) return worker::ConstructorFailure(request, thrown);
    std::fputs(thrown.traceback.c_str(), stderr);
    return BadGraph("python", "cannot load ", Quote(def.python()), ": ", thrown.type, ": ",
                    thrown.message);
  }
}

void RunPythonWorker(nb::handle make_host, std::vector<std::string> python_paths,
                     nb::handle register_stack_handler) {
  auto register_interpreter = [&](int signal, int fd) {
    const nb::gil_scoped_acquire gil;
    register_stack_handler(signal, fd);
  };
  Check(WithoutGil([&] {
    return worker::RunWorker(std::bind_front(Load, make_host), std::move(python_paths),
                             register_interpreter);
  }));
}

nb::object BorrowOutput(const std::vector<int64_t>& shape, std::string_view dtype, uint32_t result,
                        bool for_torch, bool on_gpu) {
  if (current_call == nullptr)
    throw std::runtime_error(
        "borrow_output can be called only from an actor's method that is not async");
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

group::ExecutionId CurrentExecutionId() {
  if (current_call == nullptr) return group::kUnknownExecution;
  return group::ExecutionIdOf(static_cast<const worker::Task*>(current_call->worker)->deployment(),
                              current_call->execution);
}

void BindWorker(nb::module_& module) {
  module.def("run_worker", &RunPythonWorker);
  module.def("request_exit", [] {
    RefuseForkedChild();
    worker::this_worker.commands->RequestExit();
  });
  module.def("show_breakpoint", [](std::string_view text, std::string_view debugger_socket) {
    worker::this_worker.status->debugger_socket.Set(debugger_socket);
    worker::this_worker.status->waiting.Set(text);
  });
  BindResults(module);
  module.attr("ASYNC_CONCURRENCY") = kDefaultAsyncConcurrency;
  module.def("current_requests", &CurrentRequests);
  module.def("is_in_batch",
             [] { return current_call != nullptr && current_call->batch_size != 0; });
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
