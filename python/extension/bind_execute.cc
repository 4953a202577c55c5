#include "python/extension/bind_execute.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <optional>

#include "absl/cleanup/cleanup.h"
#include "core/base/status.h"
#include "core/value/error_value.h"
#include "python/extension/fastcall.h"
#include "python/extension/value_conversion.h"

namespace daglane::python {
namespace {

using client::ExecutionRef;

// One output of an execution. Only one Ref stands for it.
class Ref {
 public:
  // `source` is the FeederOwner that it came from, which it keeps alive.
  Ref(nb::object source, ExecutionRef execution, int output, Value value = {})
      : source_(std::move(source)),
        execution_(std::move(execution)),
        number_(execution_ ? std::optional(execution_->number()) : std::nullopt),
        output_(output),
        value_(std::move(value)) {}
  Ref(Ref&&) = default;

  ~Ref() {
    // In a forked child, the slot that it may hold is still the parent's.
    if (IsForkedChild()) execution_.release();
  }

  const nb::object& source() const { return source_; }
  std::optional<uint64_t> number() const { return number_; }

  bool Ready() const {
    RefuseForkedChild();
    return !execution_ || execution_->Wait(output_, client::kAtOnce);
  }

  void Cancel() const {
    client::Feeder& feeder = nb::cast<const FeederOwner&>(source_).feeder();
    if (number_) WithoutGil([&feeder, number = *number_] { feeder.Cancel(number); });
  }

  nb::object Get(Timeout timeout) {
    if (execution_ && !Fetch(timeout)) RaiseTimeout(timeout);
    if (result_.is_valid()) return result_;
    if (IsError(value_)) Raise(value_);
    // Unpickling lets other threads in, and one of them may finish first.
    ++unpacking_;
    const absl::Cleanup done = [this] {
      if (--unpacking_ == 0 && result_.is_valid()) value_ = {};
    };
    nb::object result = Unpack(value_);
    if (!result_.is_valid()) result_ = std::move(result);
    return result_;
  }

  // Waits for the output, and says whether it is a value. Nothing if it does not come in time.
  std::optional<bool> Succeeds(Timeout timeout) {
    if (execution_ && !Fetch(timeout)) return std::nullopt;
    return !IsError(value_);
  }

  // Call before waiting with no time limit.
  void RefuseSelfWait() const {
    if (!execution_) return;
    if (const Value refusal = execution_->CheckForSelfWait(); IsError(refusal)) Raise(refusal);
  }

  void RaiseTimeout(Timeout timeout) const {
    const client::Signature& signature = nb::cast<const FeederOwner&>(source_).feeder().signature();
    Check(absl::DeadlineExceededError(absl::StrCat(
        signature.subject, " gave no result within ", timeout.value_or(0), " s. It is waiting for ",
        execution_ ? execution_->MakerOf(output_) : "nothing now", ", and can be fetched again.")));
  }

 private:
  bool Fetch(Timeout timeout) {
    RefuseForkedChild();
    if (!timeout || timeout == -1) RefuseSelfWait();
    const ExecutionRef execution = execution_;
    auto attempt = [&](Deadline until) { return execution->WaitToFetch(output_, until); };
    const bool brief = execution->feeder().pace() == Pace::kQuick;
    if (!(brief && attempt(client::kAtOnce)) && !Persist(timeout, attempt)) return false;
    if (execution_) value_ = std::exchange(execution_, {})->Take(output_);
    return true;
  }

  nb::object source_;
  // The output moves from here to `value_`, and then to `result_`.
  ExecutionRef execution_;
  // Other outputs may be unfinished after this one is fetched.
  std::optional<uint64_t> number_;
  int output_;
  Value value_;
  nb::object result_;
  int unpacking_ = 0;
};

nb::handle ref_type;

template <class... Args>
nb::object NewRef(Args&&... args) {
  nb::object ref = nb::inst_alloc(ref_type);
  new (nb::inst_ptr<Ref>(ref)) Ref(std::forward<Args>(args)...);
  nb::inst_mark_ready(ref);
  return ref;
}

// A Ref, or a list of them if there are several outputs; or None if there was no room in time.
template <class Inputs>
nb::object Submit(nb::pointer_and_handle<FeederOwner> self, const Inputs& inputs, Timeout timeout,
                  Timeout deadline) {
  const Deadline expiry = DeadlineIn(deadline);
  client::Feeder& feeder = self.p->feeder();
  Packer packer;
  packer.PackLongLists();
  absl::InlinedVector<Value, 4> values;
  for (const nb::handle input : inputs) values.push_back(packer.Pack(input));

  ExecutionRef execution;
  Value failure;
  auto attempt = [&](Deadline until) {
    failure = feeder.Submit(values, until, execution, {expiry});
    return execution || IsError(failure);
  };
  const bool brief = feeder.pace() == Pace::kQuick && packer.bytes() <= kLargestUnderGil;
  if (!(brief && attempt(client::kAtOnce)) && !Persist(timeout, attempt)) return nb::none();
  // Whether a death is known yet is a matter of timing, so it is always the fetch that reports it.
  if (IsError(failure) && UnpackError(failure).code != ErrorCode::kActorDied) Raise(failure);

  const auto outputs = static_cast<int>(feeder.signature().outputs.size());
  if (outputs == 1) return NewRef(nb::borrow(self.h), std::move(execution), 0, std::move(failure));
  nb::list refs;
  for (int output = 0; output < outputs; ++output)
    refs.append(NewRef(nb::borrow(self.h), execution, output, failure));
  return refs;
}

// The base of CompiledGraph, whose `_execute` takes the calls that need more than Submit.
struct Executor {
  nb::object owner;
  FeederOwner* fed;
  // The number of arguments with which a call needs nothing more, if there is one.
  std::optional<size_t> plain_count;
  Timeout deadline;

  static nb::object Execute(const Call& call) {
    const Executor& self = *nb::inst_ptr<Executor>(call.self);
    if (!nb::inst_ready(call.self) || call.keywords != nullptr ||
        self.plain_count != call.args.size()) {
      return call.Forward(nb::getattr(call.self, "_execute"));
    }
    return Submit({self.fed, self.owner}, call.args, std::nullopt, self.deadline);
  }
};

nb::object GetRefs(const Call& call) {
  if (call.args.size() == 1 && call.keywords == nullptr &&
      nb::handle(call.args[0]).type().is(ref_type) && nb::inst_ready(call.args[0])) {
    return nb::inst_ptr<Ref>(call.args[0])->Get(std::nullopt);
  }
  static nb::handle get;
  return call.Forward(Imported(get, "daglane._waiting", "get"));
}

constexpr const char* kExecuteDoc = R"(execute($self, /, *args, **kwargs)
--

Starts an execution, and returns a ref, or a list of them if there are several outputs.

It has read its arguments when it returns. If max_inflight executions are unfinished, it
first waits for one. Its keywords are only ever inputs: see `options` for settings.)";

constexpr const char* kGetDoc = R"(get($module, /, refs, timeout=None)
--

The value of a ref, or a list of the values of several.

Once any of several has failed, those before it get one more second. Then it raises the first
failure in the list.

After `timeout` seconds it raises GetTimeoutError, and the refs can be fetched again.)";

void BindShortcuts(nb::module_& module) {
  // Each of these lists ends with an empty entry.
  static std::array<PyMethodDef, 2> methods = {
      Shortcut<&Executor::Execute>("execute", kExecuteDoc)};
  static std::array<PyType_Slot, 2> slots = {{{Py_tp_methods, methods.data()}}};
  nb::class_<Executor>(module, "Executor", nb::type_slots(slots.data()))
      .def(
          "__init__",
          [](Executor* self, nb::pointer_and_handle<FeederOwner> fed,
             std::optional<size_t> plain_count, Timeout deadline) {
            new (self) Executor{nb::borrow(fed.h), fed.p, plain_count, deadline};
          },
          nb::arg("fed"), nb::arg("plain_count").none(), nb::arg("deadline").none());

  static std::array<PyMethodDef, 2> functions = {Shortcut<&GetRefs>("get", kGetDoc)};
  if (PyModule_AddFunctions(module.ptr(), functions.data()) != 0) throw nb::python_error();
}

template <class Items>
std::vector<std::string> Names(const Items& items) {
  std::vector<std::string> names(items.size());
  std::ranges::transform(items, names.begin(), [](const auto& item) { return item.name; });
  return names;
}

}  // namespace

nb::object RefOf(nb::object source, Value value) {
  return NewRef(std::move(source), ExecutionRef(), 0, std::move(value));
}

void BindExecute(nb::module_& module) {
  nb::class_<DoorbellWatch>(module, "Watch")
      .def("fileno", &DoorbellWatch::fd)
      .def("acknowledge", &DoorbellWatch::Acknowledge);

  nb::class_<FeederOwner>(module, "FeederOwner", nb::is_weak_referenceable())
      .def("submit", &Submit<nb::tuple>, nb::arg("inputs"), nb::arg("timeout").none(),
           nb::arg("deadline").none() = nb::none())
      .def("watch", [](const FeederOwner& self) { return Check(self.feeder().Watch()); })
      .def_prop_ro("inputs",
                   [](const FeederOwner& self) { return Names(self.feeder().signature().inputs); })
      .def_prop_ro("outputs", [](const FeederOwner& self) {
        return Names(self.feeder().signature().outputs);
      });

  nb::class_<Ref>(
      module, "Ref",
      "One output of an execution, or the result of a call. It can be fetched any number of times, "
      "from any thread, awaited, or dropped.",
      nb::is_generic())
      .def("get", &Ref::Get, nb::arg("timeout").none() = nb::none(),
           "Waits for the value and returns it, or raises the error in its place.")
      .def("ready", &Ref::Ready, "Whether get() would return without waiting.")
      .def("cancel", &Ref::Cancel,
           "Has the execution's tasks that have not started skipped. It does not wait.")
      .def("_succeeds", &Ref::Succeeds, nb::arg("timeout").none())
      .def("_refuse_self_wait", &Ref::RefuseSelfWait)
      .def("_raise_timeout", &Ref::RaiseTimeout, nb::arg("timeout").none())
      .def_prop_ro("_source", &Ref::source)
      .def_prop_ro("_number", &Ref::number)
      .def("__await__", [](nb::handle self) {
        static nb::handle fetch;
        return Imported(fetch, "daglane._waiting", "fetch")(self).attr("__await__")();
      });
  ref_type = nb::type<Ref>();
  BindShortcuts(module);
}

}  // namespace daglane::python
