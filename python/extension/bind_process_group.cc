// Tensors come as an address, a dtype and a shape, so that nothing here depends on PyTorch. The
// Python half keeps them alive, and checks that they fit the operation.
#include "python/extension/bind_process_group.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include "core/base/status.h"
#include "python/extension/python_actor.h"
#include "worker/control/process_groups.h"

namespace daglane::python {
namespace {

using group::Collectives;
using group::PointToPoint;
using group::Turn;

nb::handle group_error;

void CheckGroup(const absl::Status& status) {
  if (status.ok()) return;
  PyErr_SetObject(group_error.ptr(), ToStr(status.message()).ptr());
  throw nb::python_error();
}

// It gives null for None.
Value ViewOfBuffer(nb::handle buffer) {
  if (buffer.is_none()) return {};
  const auto parts = nb::cast<nb::tuple>(buffer);
  Shape shape;
  for (const nb::handle size : nb::cast<nb::tuple>(parts[2]))
    shape.push_back(nb::cast<int64_t>(size));
  return Tensor::View(PyLong_AsVoidPtr(nb::handle(parts[0]).ptr()),
                      static_cast<DType>(nb::cast<uint8_t>(parts[1])), shape);
}

std::vector<Value> ViewsOfBuffers(const nb::list& buffers) {
  std::vector<Value> views;
  for (const nb::handle buffer : buffers) views.push_back(ViewOfBuffer(buffer));
  return views;
}

// The position of each name.
template <class Names, class Projection = std::identity>
nb::dict CodesOf(const Names& names, Projection name_of = {}) {
  nb::dict codes;
  for (int code = 0; const auto& each : names) codes[ToStr(std::invoke(name_of, each))] = code++;
  return codes;
}

struct TransferHandle {
  std::shared_ptr<group::ProcessGroup> group;
  PointToPoint::TransferPtr transfer;
  double timeout_seconds;

  std::optional<int> Wait(std::optional<double> seconds) const {
    const auto peer = WithoutGil([&] {
      return group->point_to_point().Wait(*transfer, seconds.value_or(timeout_seconds), !seconds);
    });
    if (!peer) return std::nullopt;
    CheckGroup(peer->status());
    return **peer;
  }
};

class GroupRank {
 public:
  GroupRank(std::string_view id, std::string_view rendezvous_node, int rank, int size,
            double timeout_seconds)
      : timeout_seconds_(timeout_seconds) {
    RefuseForkedChild();
    internal::GroupMessage::Join join;
    join.set_id(id);
    join.set_rendezvous_node(rendezvous_node);
    join.set_rank(rank);
    join.set_size(size);
    const auto joined = worker::ProcessGroups::OfThisProcess().Join(join);
    CheckGroup(joined.status());
    group_ = *joined;
  }
  GroupRank(const GroupRank&) = delete;
  GroupRank& operator=(const GroupRank&) = delete;

  ~GroupRank() {
    if (!IsForkedChild()) group_->Leave();
  }

  bool AwaitOpen(double seconds) const {
    const absl::StatusOr<bool> is_open =
        WithoutGil([&] { return group_->AwaitOpen(DeadlineIn(seconds)); });
    CheckGroup(is_open.status());
    return *is_open;
  }

  Turn Begin() const {
    RefuseForkedChild();
    return group_->context().raises().BeginCollective(CurrentExecutionId());
  }

  // Without a turn, these two begin the collective themselves.
  void Run(const Turn* turn, std::string_view name, uint8_t op, uint8_t reduce,
           std::optional<int> root, nb::handle input, nb::handle output) const {
    const Collective collective{.op = static_cast<CollectiveOp>(op),
                                .size = group_->context().size(),
                                .reduce = static_cast<Reduction>(reduce),
                                .root = root.value_or(0)};
    const Tensor in = ViewOfBuffer(input).AsTensor();
    const Tensor out = output.is(input) ? in : ViewOfBuffer(output).AsTensor();
    const Collectives::Operation operation{
        name, turn != nullptr ? *turn : Begin(), timeout_seconds_,
        root && collective.reduces() ? group::Variant::kReduce : group::Variant::kNone};
    CheckGroup(
        WithoutGil([&] { return group_->collectives().Run(operation, collective, in, out); }));
  }

  void RunExchange(const Turn* turn, std::string_view name, group::Variant variant, int root,
                   const nb::list& inputs, const nb::list& outputs,
                   std::optional<double> seconds) const {
    const std::vector<Value> sends = ViewsOfBuffers(inputs);
    const std::vector<Value> receives = ViewsOfBuffers(outputs);
    const Collectives::Operation operation{name, turn != nullptr ? *turn : Begin(),
                                           seconds.value_or(timeout_seconds_), variant};
    CheckGroup(WithoutGil(
        [&] { return group_->collectives().RunExchange(operation, root, sends, receives); }));
  }

  TransferHandle StartTransfer(bool is_send, std::optional<int> peer, int tag,
                               nb::handle buffer) const {
    RefuseForkedChild();
    if (peer && (*peer < 0 || *peer >= group_->context().size()))
      CheckGroup(BadArgument("the group has no rank ", *peer));
    const PointToPoint::Request request{is_send, peer.value_or(PointToPoint::kAnySource), tag,
                                        ViewOfBuffer(buffer).AsTensor(), CurrentExecutionId()};
    const auto started = WithoutGil([&] { return group_->point_to_point().Start(request); });
    CheckGroup(started.status());
    return {group_, *started, timeout_seconds_};
  }

  void CheckInStep() const { CheckGroup(group_->Check(CurrentExecutionId())); }
  void Leave() const { group_->Leave(); }
  void Abort(std::string_view cause) const {
    group_->Fail(absl::AbortedError(cause)).IgnoreError();
  }

  void SetTimeout(double seconds) { timeout_seconds_ = seconds; }

 private:
  double timeout_seconds_;
  std::shared_ptr<group::ProcessGroup> group_;
};

}  // namespace

void BindProcessGroup(nb::module_& module) {
  group_error = PyErr_NewException("daglane._core.GroupError", PyExc_RuntimeError, nullptr);
  module.attr("GroupError") = group_error;
  module.attr("DTYPE_CODES") = CodesOf(detail::kDTypes, &detail::DTypeFacts::name);
  module.attr("COLLECTIVE_CODES") = CodesOf(kCollectiveNames);
  module.attr("REDUCTION_CODES") = CodesOf(kReductionNames);
  module.def("check_reduction", [](uint8_t reduce, uint8_t dtype) {
    CheckGroup(CheckReduction(static_cast<Reduction>(reduce), static_cast<DType>(dtype)));
  });
  nb::enum_<group::Variant>(module, "Exchange")
      .value("BARRIER", group::Variant::kBarrier)
      .value("GATHER", group::Variant::kGather)
      .value("SCATTER", group::Variant::kScatter)
      .value("ALL_GATHER", group::Variant::kAllGatherList)
      .value("ALL_TO_ALL", group::Variant::kAllToAllList);
  const nb::class_<Turn> turn(module, "Turn");
  nb::class_<TransferHandle>(module, "Transfer")
      .def("wait", &TransferHandle::Wait, nb::arg().none());
  nb::class_<GroupRank>(module, "GroupRank")
      .def(nb::init<std::string_view, std::string_view, int, int, double>())
      .def("set_timeout", &GroupRank::SetTimeout)
      .def("await_open", &GroupRank::AwaitOpen)
      .def("begin", &GroupRank::Begin)
      .def("run", &GroupRank::Run, nb::arg().none(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg().none(), nb::arg(), nb::arg())
      .def("exchange", &GroupRank::RunExchange, nb::arg().none(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg(), nb::arg(), nb::arg().none())
      .def("start_transfer", &GroupRank::StartTransfer, nb::arg(), nb::arg().none(), nb::arg(),
           nb::arg())
      .def("check", &GroupRank::CheckInStep)
      .def("leave", &GroupRank::Leave)
      .def("abort", &GroupRank::Abort);
}

}  // namespace daglane::python
