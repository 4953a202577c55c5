#include "transport/split_channel.h"

#include <optional>

#include "absl/cleanup/cleanup.h"
#include "core/base/status.h"
#include "core/value/error_value.h"

namespace daglane {
namespace {

// A description is an int64 tensor of these, and then the shape. It has the tensor's Python type.
enum Field { kNote, kDType, kOnGpu, kNumFields };

bool IsDescription(const Value& tensor) { return LocationOf(tensor) == MemoryLocation::kApart; }

class Writer final : public ChannelWriter {
 public:
  Writer(std::unique_ptr<ChannelWriter> host, std::unique_ptr<TensorSender> sender)
      : host_(std::move(host)), sender_(std::move(sender)) {}

  bool Writable() override { return host_->Writable() && sender_->Writable(); }

  absl::Status Write(Value value) override {
    const absl::Cleanup forget = [this] {
      tensors_.clear();
      notes_.clear();
    };
    // This lets go of the value, so that the sender can tell whether anything else holds a tensor.
    ASSIGN_OR_RETURN(
        Value rest,
        ReplaceTensors(
            std::move(value), [this](const Value& tensor) { return sender_->Carries(tensor); },
            [this](Tensor tensor) { return SetApart(std::move(tensor)); }));
    if (tensors_.empty()) return host_->Write(std::move(rest));
    return sender_->Send(tensors_, [&](int64_t note) {
      for (int64_t* place : notes_) *place = note;
      return host_->Write(std::move(rest));
    });
  }

  Value Borrow(DType dtype, Dims shape) override { return host_->Borrow(dtype, shape); }
  Value BorrowOnGpu(DType dtype, Dims shape) override { return sender_->BorrowOnGpu(dtype, shape); }

 private:
  Value SetApart(Tensor tensor) {
    Tensor description = Tensor::Empty(DType::kInt64, {kNumFields + std::ssize(tensor.shape())});
    const std::span<int64_t> fields = description.mutable_data<int64_t>();
    fields[kDType] = static_cast<int64_t>(tensor.dtype());
    fields[kOnGpu] = tensor.on_gpu() ? 1 : 0;
    std::ranges::copy(tensor.shape(), fields.begin() + kNumFields);
    notes_.push_back(&fields[kNote]);
    const PythonType python_type = PythonTypeOf(tensors_.emplace_back(std::move(tensor)));
    return WithLocation(WithPythonType(std::move(description), python_type),
                        MemoryLocation::kApart);
  }

  std::unique_ptr<ChannelWriter> host_;
  std::unique_ptr<TensorSender> sender_;
  // Both are empty between writes.
  std::vector<Tensor> tensors_;
  std::vector<int64_t*> notes_;
};

class Reader final : public ChannelReader {
 public:
  Reader(std::unique_ptr<ChannelReader> host, std::unique_ptr<TensorReceiver> receiver,
         std::string description)
      : host_(std::move(host)),
        receiver_(std::move(receiver)),
        description_(std::move(description)) {}

  bool Prefetchable() const override { return rest_ || host_->Readable(); }

  void Prefetch() override {
    if (rest_) return;
    rest_ = host_->Read();
    if (const absl::Status begun = Begin(); !begun.ok()) {
      descriptions_.clear();
      rest_ = ReceiveFailure(description_, begun);
    }
  }

  bool Readable() const override {
    return rest_ && (descriptions_.empty() || receiver_->Arrived());
  }

  Value Read() override {
    absl::StatusOr<Value> value = Assemble(*std::exchange(rest_, std::nullopt));
    return value.ok() ? *std::move(value) : ReceiveFailure(description_, value.status());
  }

 private:
  absl::Status Begin() {
    int64_t note = 0;
    if (AnyTensor(*rest_,
                  [&](const Value& each) { return IsDescription(each) && !Parse(each, note); }))
      return absl::InternalError("a tensor's description arrived damaged");
    return descriptions_.empty() ? absl::OkStatus() : receiver_->Begin(note, descriptions_);
  }

  absl::StatusOr<Value> Assemble(Value rest) {
    if (descriptions_.empty()) return rest;
    const absl::Cleanup forget = [this] {
      descriptions_.clear();
      tensors_.clear();
    };
    RETURN_IF_ERROR(receiver_->Finish(descriptions_, tensors_));
    auto next = std::make_move_iterator(tensors_.begin());
    return ReplaceTensors(std::move(rest), IsDescription, [&](const Tensor& description) {
      return WithPythonType(*next++, PythonTypeOf(description));
    });
  }

  bool Parse(const Value& value, int64_t& note) {
    const Tensor tensor = value.AsTensor();
    if (tensor.dtype() != DType::kInt64 || tensor.num_elements() < kNumFields) return false;
    const std::span<const int64_t> fields = tensor.data<int64_t>();
    const auto dtype = static_cast<DType>(fields[kDType]);
    const Dims shape = fields.subspan(kNumFields);
    const std::optional<size_t> bytes = TensorBytes(dtype, shape);
    if (bytes) descriptions_.push_back({dtype, shape, *bytes, fields[kOnGpu] != 0});
    note = fields[kNote];
    return bytes.has_value();
  }

  std::unique_ptr<ChannelReader> host_;
  std::unique_ptr<TensorReceiver> receiver_;
  std::string description_;
  // From Prefetch to Read: what came through host memory, and the descriptions that lie in it.
  std::optional<Value> rest_;
  std::vector<TensorDescription> descriptions_;
  std::vector<Tensor> tensors_;
};

}  // namespace

std::unique_ptr<ChannelWriter> MakeSplitWriter(std::unique_ptr<ChannelWriter> host,
                                               std::unique_ptr<TensorSender> sender) {
  return std::make_unique<Writer>(std::move(host), std::move(sender));
}

std::unique_ptr<ChannelReader> MakeSplitReader(std::unique_ptr<ChannelReader> host,
                                               std::unique_ptr<TensorReceiver> receiver,
                                               std::string description) {
  return std::make_unique<Reader>(std::move(host), std::move(receiver), std::move(description));
}

Value ReceiveFailure(std::string_view description, const absl::Status& cause) {
  return ToErrorValue(Within(absl::StrCat("cannot receive ", description), cause));
}

}  // namespace daglane
