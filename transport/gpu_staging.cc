#include "transport/gpu_staging.h"

#include "absl/container/inlined_vector.h"
#include "core/base/status.h"
#include "core/value/error_value.h"

namespace daglane {
namespace {

using Hint = v1::TransportHint;

// The arrays beside a pickle must come back as what they were, and only PyTorch's can be on a GPU.
absl::StatusOr<Value> MoveAllToGpu(Gpu& gpu, Value value) {
  absl::InlinedVector<const void*, 4> bound;
  auto find_bound = [&](const auto& self, const Value& part) -> void {
    if (part.kind() < Value::Kind::kList) return;
    for (const Value& child : Value::Children(part.raw())) {
      if (PythonTypeOf(part) == PythonType::kPickled && child.is_tensor() &&
          !IsTorch(PythonTypeOf(child)))
        bound.push_back(child.raw().shape);
      self(self, child);
    }
  };
  find_bound(find_bound, value);
  auto movable = [&](const Value& tensor) {
    return !IsOnGpu(tensor) && PythonTypeOf(tensor) != PythonType::kNumpyScalar &&
           std::ranges::count(bound, tensor.raw().shape) == 0;
  };
  return ReplaceTensors(std::move(value), movable,
                        [&](const Tensor& tensor) { return CopyToGpu(gpu, tensor); });
}

class PreparingWriter final : public ChannelWriter {
 public:
  using Prepare = absl::StatusOr<Value> (*)(Gpu&, Value, ChannelWriter*);

  PreparingWriter(Gpu& gpu, std::unique_ptr<ChannelWriter> writer, Prepare prepare)
      : gpu_(gpu), writer_(std::move(writer)), prepare_(prepare) {}

  bool Writable() override { return writer_->Writable(); }

  absl::Status Write(Value value) override {
    absl::StatusOr<Value> prepared = prepare_(gpu_, std::move(value), writer_.get());
    if (prepared.ok()) return writer_->Write(*std::move(prepared));
    // If a slot was borrowed, this takes it back for the error that comes next.
    writer_->Writable();
    return prepared.status();
  }

  Value Borrow(DType dtype, Dims shape) override { return writer_->Borrow(dtype, shape); }

 private:
  Gpu& gpu_;
  std::unique_ptr<ChannelWriter> writer_;
  Prepare prepare_;
};

class MovingReader final : public ChannelReader {
 public:
  MovingReader(Gpu& gpu, std::unique_ptr<ChannelReader> reader, TargetDevice device,
               std::string description)
      : gpu_(gpu),
        reader_(std::move(reader)),
        device_(device),
        description_(std::move(description)) {}

  bool Readable() const override { return reader_->Readable(); }
  bool Prefetchable() const override { return reader_->Prefetchable(); }
  void Prefetch() override { reader_->Prefetch(); }

  Value Read() override {
    absl::StatusOr<Value> value = MoveTo(gpu_, reader_->Read(), device_);
    return value.ok() ? *std::move(value) : ReceiveFailure(description_, value.status());
  }

 private:
  Gpu& gpu_;
  std::unique_ptr<ChannelReader> reader_;
  TargetDevice device_;
  std::string description_;
};

}  // namespace

absl::StatusOr<Value> CopyToGpu(Gpu& gpu, const Tensor& tensor) {
  ASSIGN_OR_RETURN(Tensor copy, gpu.CopyToGpu(tensor));
  return WithPythonType(std::move(copy), PythonTypeOf(tensor));
}

absl::StatusOr<Value> CopyToHost(Gpu& gpu, const Tensor& tensor, ChannelWriter* lender) {
  Value copy = BorrowOrAllocate(lender, tensor.dtype(), tensor.shape());
  RETURN_IF_ERROR(ToStatus(copy));
  if (tensor.on_gpu()) {
    RETURN_IF_ERROR(gpu.CopyToHost(tensor, copy.raw().data));
  } else {
    tensor.CopyTo(copy.raw().data);
  }
  return WithPythonType(std::move(copy), PythonTypeOf(tensor));
}

absl::StatusOr<Value> LeaveGpu(Gpu& gpu, Value value, ChannelWriter* lender) {
  // Only a bare tensor can be written from where it was borrowed.
  if (!value.is_tensor()) lender = nullptr;
  auto leave = [&](const Tensor& tensor) -> absl::StatusOr<Value> {
    ASSIGN_OR_RETURN(Value copy, CopyToHost(gpu, tensor, lender));
    return WithLocation(std::move(copy), MemoryLocation::kLeavingGpu);
  };
  return ReplaceTensors(std::move(value), IsOnGpu, leave);
}

absl::StatusOr<Value> MoveTo(Gpu& gpu, Value value, TargetDevice device) {
  if (device == Hint::DEVICE_GPU) return MoveAllToGpu(gpu, std::move(value));
  if (device != Hint::DEVICE_CPU) {
    return ReplaceTensors(std::move(value), WasOnGpu,
                          [&](const Tensor& tensor) { return CopyToGpu(gpu, tensor); });
  }
  // A mark that stayed would send the tensor to the GPU on its way to the actor's next task.
  return ReplaceTensors(
      std::move(value), [](const Value& tensor) { return IsOnGpu(tensor) || WasOnGpu(tensor); },
      [&](Tensor tensor) {
        return tensor.on_gpu() ? CopyToHost(gpu, tensor)
                               : WithLocation(std::move(tensor), MemoryLocation::kHost);
      });
}

absl::StatusOr<Value> SettleOnGpu(Gpu& gpu, Value value) {
  auto is_view = [](const Value& tensor) {
    return IsOnGpu(tensor) && detail::HasFlag(tensor.raw().owner, DAGLANE_OBJECT_UNOWNED);
  };
  return ReplaceTensors(std::move(value), is_view,
                        [&](const Tensor& view) { return CopyToGpu(gpu, view); });
}

std::unique_ptr<ChannelWriter> LeavingGpu(Gpu& gpu, std::unique_ptr<ChannelWriter> writer) {
  return std::make_unique<PreparingWriter>(gpu, std::move(writer), LeaveGpu);
}

std::unique_ptr<ChannelWriter> SettlingOnGpu(Gpu& gpu, std::unique_ptr<ChannelWriter> writer) {
  return std::make_unique<PreparingWriter>(
      gpu, std::move(writer),
      [](Gpu& own, Value value, ChannelWriter*) { return SettleOnGpu(own, std::move(value)); });
}

std::unique_ptr<ChannelReader> MovingTo(Gpu& gpu, std::unique_ptr<ChannelReader> reader,
                                        TargetDevice device, std::string description) {
  return std::make_unique<MovingReader>(gpu, std::move(reader), device, std::move(description));
}

}  // namespace daglane
