// Its send and recv may block, and nothing can interrupt them. So the two ends first agree, over
// their link, that both will make the call: the reader claims a value, and the writer confirms. An
// end that closes instead frees the other, and leaves no transfer unmatched in a process group that
// may outlive the graph. A collective has no such promise, as docs/gpu.md says.
#include "python/extension/python_communicator.h"

#include <algorithm>
#include <mutex>

#include "core/base/status.h"
#include "core/value/error_value.h"
#include "python/extension/array_conversion.h"

namespace daglane::python {
namespace {

// How long Abort lets a call that has begun go on.
constexpr std::chrono::milliseconds kAbortGrace(500);

class SuppliedRank final : public Communicator {
 public:
  SuppliedRank(nb::object rank, Gpu* gpu) : rank_(std::move(rank)), gpu_(gpu) {}

  ~SuppliedRank() override {
    const nb::gil_scoped_acquire gil;
    rank_.reset();
  }

  absl::StatusOr<std::unique_ptr<TensorSender>> OpenSender(Route route) override;
  absl::StatusOr<std::unique_ptr<TensorReceiver>> OpenReceiver(Route route) override;

  absl::Status Join(std::string_view /*invitation*/) override {
    const std::scoped_lock using_it(use_mutex_);
    RETURN_IF_ERROR(Check());
    return Call([](nb::handle rank) { rank.attr("initialize")(); });
  }

  absl::Status RunOut(const Collective& collective, const Tensor& in, const Tensor& out) override {
    auto for_torch = [](const Tensor& tensor, bool writable) {
      return WrapTensor(WithPythonType(tensor, PythonType::kTorch).AsTensor(), writable);
    };
    RETURN_IF_ERROR(Transfer(absl::OkStatus, [&](nb::handle rank) {
      rank.attr("run_collective")(ToStr(collective.name()),
                                  ToStr(kReductionNames[static_cast<size_t>(collective.reduce)]),
                                  for_torch(in, false), for_torch(out, true));
    }));
    // The collective may only have been put on the stream, where an abort would cut it short.
    if (out.on_gpu()) RETURN_IF_ERROR(gpu_->Synchronize());
    return Check();
  }

  absl::Status Check() override {
    const std::scoped_lock lock(mutex_);
    return failure_;
  }

  // As in Ray, `destroy` is the communicator's chance to free a call that is stuck.
  void Abort() override {
    Fail(absl::CancelledError("the communicator was aborted")).IgnoreError();
    const std::unique_lock unused(use_mutex_, kAbortGrace);
    const nb::gil_scoped_acquire gil;
    try {
      rank_.attr("destroy")();
    } catch (nb::python_error& error) {
      error.discard_as_unraisable(rank_);
    }
  }

  // Calls `body` with the Python half of the rank, if `agree` succeeds.
  absl::Status Transfer(absl::FunctionRef<absl::Status()> agree,
                        absl::FunctionRef<void(nb::handle)> body) {
    const std::scoped_lock using_it(use_mutex_);
    RETURN_IF_ERROR(Check());
    if (!agree().ok()) return Fail(absl::CancelledError("the other end has closed"));
    const absl::Status called = Call(body);
    return called.ok() ? called : Fail(called);
  }

  absl::Status Fail(const absl::Status& cause) {
    const std::scoped_lock lock(mutex_);
    failure_.Update(cause);
    for (const std::shared_ptr<ControlSocket>& link : senders_) link->Shutdown();
    return failure_;
  }

  Gpu* gpu() const { return gpu_; }

 private:
  absl::Status Call(absl::FunctionRef<void(nb::handle)> body) {
    const nb::gil_scoped_acquire gil;
    const int ordinal = gpu_ != nullptr ? gpu_->ordinal() : kNoGpu;
    try {
      EnterPython(ordinal);
      body(rank_);
      LeavePython(ordinal);
      return absl::OkStatus();
    } catch (const nb::python_error& error) {
      const ErrorInfo raised = Describe(error);
      std::fputs(raised.traceback.c_str(), stderr);
      return absl::DataLossError(absl::StrCat(raised.type, ": ", raised.message));
    } catch (const std::bad_alloc&) {
      return absl::ResourceExhaustedError("out of memory");
    }
  }

  nb::object rank_;
  Gpu* gpu_;
  std::timed_mutex use_mutex_;
  std::mutex mutex_;
  absl::Status failure_;
  // A reader's link is never shut, since a reader that has claimed must hear the answer.
  std::vector<std::shared_ptr<ControlSocket>> senders_;
};

class Sender final : public TensorSender {
 public:
  Sender(SuppliedRank& rank, int peer, std::shared_ptr<ControlSocket> link)
      : rank_(rank), peer_(peer), link_(std::move(link)) {}

  bool Carries(const Value& tensor) const override {
    return IsOnGpu(tensor) || IsTorch(PythonTypeOf(tensor));
  }

  absl::Status Send(std::span<const Tensor> tensors, Announce announce) override {
    RETURN_IF_ERROR(announce(0));
    auto agree = [&] {
      RETURN_IF_ERROR(link_->Receive().status());
      return link_->Send("");
    };
    // It gets copies, so that it may go on sending after it returns.
    auto send = [&](nb::handle rank) {
      for (const Tensor& tensor : tensors) {
        rank.attr("send")(WrapTensor(WithPythonType(tensor, PythonType::kTorch).AsTensor(), false),
                          peer_);
      }
    };
    // A failure ends the graph.
    rank_.Transfer(agree, send).IgnoreError();
    return absl::OkStatus();
  }

 private:
  SuppliedRank& rank_;
  int peer_;
  std::shared_ptr<ControlSocket> link_;
};

class Receiver final : public TensorReceiver {
 public:
  Receiver(SuppliedRank& rank, Route route) : rank_(rank), route_(std::move(route)) {}

  absl::Status Begin(int64_t /*note*/, std::span<const TensorDescription> descriptions) override {
    tensors_.clear();
    for (const TensorDescription& each : descriptions) {
      Value tensor = each.on_gpu && rank_.gpu() != nullptr
                         ? ValueOrError(rank_.gpu()->Allocate(each.dtype, each.shape))
                         : BorrowOrAllocate(nullptr, each.dtype, each.shape);
      if (IsError(tensor)) return rank_.Fail(ToStatus(tensor));
      tensors_.push_back(WithPythonType(std::move(tensor), PythonType::kTorch).AsTensor());
    }
    auto agree = [&] {
      RETURN_IF_ERROR(route_.link.Send(""));
      return route_.link.Receive().status();
    };
    RETURN_IF_ERROR(rank_.Transfer(agree, [&](nb::handle rank) {
      for (const Tensor& tensor : tensors_)
        rank.attr("receive")(WrapTensor(tensor, /*writable=*/true), route_.peer_rank);
    }));
    if (std::ranges::none_of(tensors_, &Tensor::on_gpu)) return absl::OkStatus();
    // The receives may only have been put on the stream, where an abort would cut them short.
    RETURN_IF_ERROR(rank_.gpu()->Synchronize());
    return rank_.Check();
  }

  bool Arrived() const override { return true; }

  absl::Status Finish(std::span<const TensorDescription> /*descriptions*/,
                      std::vector<Tensor>& tensors) override {
    tensors.swap(tensors_);
    return absl::OkStatus();
  }

 private:
  SuppliedRank& rank_;
  Route route_;
  std::vector<Tensor> tensors_;
};

absl::StatusOr<std::unique_ptr<TensorSender>> SuppliedRank::OpenSender(Route route) {
  const std::scoped_lock lock(mutex_);
  senders_.push_back(std::make_shared<ControlSocket>(std::move(route.link)));
  return std::make_unique<Sender>(*this, route.peer_rank, senders_.back());
}

absl::StatusOr<std::unique_ptr<TensorReceiver>> SuppliedRank::OpenReceiver(Route route) {
  return std::make_unique<Receiver>(*this, std::move(route));
}

}  // namespace

absl::StatusOr<std::shared_ptr<Communicator>> LoadCommunicator(const Value& pickled, int rank,
                                                               Gpu* gpu) {
  static nb::handle make_rank;
  if (pickled.kind() != Value::Kind::kBytes) return BadArgument("it is not a pickle's bytes");
  const nb::gil_scoped_acquire gil;
  try {
    const nb::bytes bytes(pickled.raw().data, pickled.raw().word);
    return std::make_shared<SuppliedRank>(
        Imported(make_rank, "daglane._communicator", "Rank")(bytes, rank), gpu);
  } catch (const nb::python_error& error) {
    const ErrorInfo raised = Describe(error);
    return BadArgument(raised.type, ": ", raised.message);
  }
}

}  // namespace daglane::python
