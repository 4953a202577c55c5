#include "python/extension/bind_stream.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "absl/cleanup/cleanup.h"
#include "core/value/error_value.h"
#include "feeder/request_stream.h"
#include "python/extension/bind_execute.h"
#include "python/extension/value_conversion.h"

namespace daglane::python {
namespace {

// The base of daglane.Stream.
class Steps {
 public:
  // With `positions`, each step is a list of those outputs.
  Steps(nb::pointer_and_handle<FeederOwner> source, const nb::tuple& inputs, Timeout deadline,
        std::optional<std::vector<size_t>> positions)
      : source_(nb::borrow(source.h)), positions_(std::move(positions)) {
    const Deadline expiry = DeadlineIn(deadline);
    const std::shared_ptr<client::Feeder> feeder = source.p->feeder().shared_from_this();
    Packer packer;
    packer.PackLongLists();
    std::vector<Value> values;
    for (const nb::handle input : inputs) values.push_back(packer.Pack(input));
    stream_ =
        WithoutGil([&] { return std::make_unique<client::RequestStream>(feeder, values, expiry); });
    // Whether a death is known yet is a matter of timing, so it is always a read that reports it.
    const Value& refusal = stream_->refusal();
    if (IsError(refusal) && UnpackError(refusal).code != ErrorCode::kActorDied) Raise(refusal);
  }
  Steps(const Steps&) = delete;
  Steps& operator=(const Steps&) = delete;

  ~Steps() {
    // In a forked child, the request is still the parent's.
    if (IsForkedChild()) std::ignore = stream_.release();
  }

  const nb::object& source() const { return source_; }

  // Whether the next step, or the end, has come in time.
  bool Wait(Timeout timeout) {
    RefuseForkedChild();
    if (is_waiting_) throw nb::value_error("another thread is reading this stream.");
    const bool is_quick = stream_->feeder().pace() == Pace::kQuick;
    if (is_quick && stream_->Wait(client::kAtOnce)) return true;
    if (is_quick && timeout == 0) return false;
    is_waiting_ = true;
    const absl::Cleanup done = [this] {
      is_waiting_ = false;
      if (must_close_) stream_->Close();
    };
    return Persist(timeout, [this](Deadline until) { return must_close_ || stream_->Wait(until); });
  }

  nb::object Next() {
    const std::vector<Value> outputs = Take();
    if (IsError(outputs[0])) Raise(outputs[0]);
    if (!positions_ && outputs.size() == 1) return Unpack(outputs[0]);
    nb::list unpacked;
    for (const Value& output : outputs) unpacked.append(Unpack(output));
    if (!positions_) return unpacked;
    nb::list arranged;
    for (const size_t position : *positions_) arranged.append(unpacked[position]);
    return arranged;
  }

  // For a graph with one output. An error is a ref too.
  nb::object NextRef() { return RefOf(source_, std::move(Take()[0])); }

  // The seconds after which Wait may have news though nothing has arrived.
  Timeout SecondsUntilDue() const {
    return stream_->due() == kNever ? Timeout() : SecondsUntil(stream_->due());
  }

  // Any thread may call it.
  void Close() {
    RefuseForkedChild();
    is_waiting_ ? void(must_close_ = true) : stream_->Close();
  }

 private:
  std::vector<Value> Take() {
    Wait(std::nullopt);
    std::vector<Value> outputs = stream_->Next();
    if (outputs.empty()) throw nb::stop_iteration();
    return outputs;
  }

  nb::object source_;
  const std::optional<std::vector<size_t>> positions_;
  std::unique_ptr<client::RequestStream> stream_;
  // A thread is using the stream without the GIL.
  bool is_waiting_ = false;
  std::atomic<bool> must_close_ = false;
};

}  // namespace

void BindStream(nb::module_& module) {
  nb::class_<Steps>(module, "Steps")
      .def(nb::init<nb::pointer_and_handle<FeederOwner>, const nb::tuple&, Timeout,
                    std::optional<std::vector<size_t>>>(),
           nb::arg("source"), nb::arg("inputs"), nb::arg("deadline").none(),
           nb::arg("positions").none())
      .def("__next__", &Steps::Next)
      .def("_next_ref", &Steps::NextRef)
      .def("_wait", &Steps::Wait, nb::arg("timeout").none())
      .def("close", &Steps::Close, "Ends the request, and releases its state. It does not wait.")
      .def("_seconds_until_due", &Steps::SecondsUntilDue)
      .def_prop_ro("_source", &Steps::source);
}

}  // namespace daglane::python
