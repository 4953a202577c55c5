// Actors for the GPU tests. Unless they say otherwise, they only put work on the stream.
#include <cuda.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <set>
#include <thread>
#include <utility>

#include "tests/support/mixer.h"

namespace daglane::testing {
namespace {

constexpr const char* kWriteWord = R"(.version 7.0
.target sm_75
.address_size 64
.visible .entry WriteWord(.param .u64 address) {
  .reg .b64 %rd;
  ld.param.u64 %rd, [address];
  st.global.u32 [%rd], 0;
  ret;
})";

void Check(CUresult result) {
  if (result != CUDA_SUCCESS) throw std::runtime_error("CUDA error " + std::to_string(result));
}

CUdeviceptr AddressOf(const Tensor& tensor) {
  return reinterpret_cast<CUdeviceptr>(tensor.gpu_data<std::byte>());
}

// The protocol of a Gate in tests/e2e/harness.h.
void PassGate(const std::string& path) {
  std::ofstream(path + ".waiting").flush();
  while (!std::filesystem::exists(path)) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

// Holds the stream: for a number of milliseconds, or at the gate that a string names.
void Hold(const Context& context, const Value& hold) {
  if (hold.is_null()) return;
  auto wait = [](void* raw) {
    const std::unique_ptr<std::string> text(static_cast<std::string*>(raw));
    text->starts_with('/')
        ? PassGate(*text)
        : std::this_thread::sleep_for(std::chrono::milliseconds(std::stoi(*text)));
  };
  const bool timed = hold.kind() == Value::Kind::kInt;
  Check(cuLaunchHostFunc(
      context.stream(), wait,
      new std::string(timed ? std::to_string(hold.AsInt()) : std::string(hold.AsString()))));
}

Tensor CopyToOutput(const Context& context, const Tensor& from, uint32_t result = 0) {
  Tensor out = context.BorrowGpuOutput(from.dtype(), from.shape(), result);
  Check(cuMemcpyDtoDAsync(AddressOf(out), AddressOf(from), from.num_bytes(), context.stream()));
  return out;
}

template <class Change>
Value MapTensors(const Value& value, const Change& change) {
  if (value.is_tensor()) return change(value.AsTensor());
  if (value.kind() < Value::Kind::kList) return value;
  const std::span<const Value> children = Value::Children(value.raw());
  return Value::Container(value.kind(), children.size(),
                          [&](size_t i) { return MapTensors(children[i], change); });
}

}  // namespace

class GpuProbe {
 public:
  Value Echo(Value value) { return value; }
  int64_t Pid() const { return getpid(); }

  // Puts the tensors that have an even number of dimensions on the GPU.
  Value Scatter(Context& context, const Value& value) {
    return MapTensors(value, [&](const Tensor& tensor) {
      return tensor.rank() % 2 == 0 ? context.CopyToGpu(tensor) : tensor;
    });
  }

  // The value, and the same with "gpu" or "cpu" for each tensor.
  std::vector<Value> Locate(const Value& value) {
    return {value,
            MapTensors(value, [](const Tensor& each) { return each.on_gpu() ? "gpu" : "cpu"; })};
  }

  // `size` bytes equal to the execution's number, in a borrowed slot.
  Tensor Fill(Context& context, int64_t size, const Value& hold) {
    return FillWith(context, size, context.execution(), hold);
  }

  // The same with a given number.
  Tensor FillWith(Context& context, int64_t size, int64_t number, const Value& hold) {
    Tensor out = context.BorrowGpuOutput(DType::kUInt8, {size});
    Hold(context, hold);
    Check(cuMemsetD8Async(AddressOf(out), number, size, context.stream()));
    return out;
  }

  // If asked to, launches a kernel that writes to an illegal address after the hold. Returns
  // `size`.
  int64_t Fault(Context& context, int64_t size, bool asked, const Value& hold) {
    if (!asked) return size;
    CUmodule module = nullptr;
    CUfunction write_word = nullptr;
    Check(cuModuleLoadData(&module, kWriteWord));
    Check(cuModuleGetFunction(&write_word, module, "WriteWord"));
    Hold(context, hold);
    CUdeviceptr address = 0;
    void* parameters = &address;
    Check(cuLaunchKernel(write_word, 1, 1, 1, 1, 1, 1, 0, context.stream(), &parameters, nullptr));
    return size;
  }

  // Like Fill, in memory that the next call overwrites.
  Tensor FillOwn(Context& context, int64_t size, const Value& hold) {
    if (std::cmp_less(own_.num_bytes(), size))
      own_ = context.CopyToGpu(Tensor::Empty(DType::kUInt8, {size}));
    Hold(context, hold);
    Check(cuMemsetD8Async(AddressOf(own_), context.execution(), size, context.stream()));
    return context.GpuView(own_.gpu_data<uint8_t>(), DType::kUInt8, {size});
  }

  // Reads `x` only after the hold, and keeps the copy on the GPU. Returns how many it has.
  int64_t Collect(Context& context, const Tensor& x, const Value& hold) {
    Hold(context, hold);
    kept_.push_back(context.CopyToGpu(x));
    return std::ssize(kept_);
  }

  int64_t Keep(Tensor x) {
    kept_.push_back(std::move(x));
    return std::ssize(kept_);
  }

  // Like Collect, but then drops `x` at a moment when the default stream takes no work.
  int64_t CollectAndCapture(Context& context, Tensor x, const Value& hold) {
    const int64_t count = Collect(context, x, hold);
    Check(cuStreamBeginCapture(CU_STREAM_PER_THREAD, CU_STREAM_CAPTURE_MODE_RELAXED));
    x = Tensor::Empty(DType::kUInt8, {0});
    CUgraph graph = nullptr;
    std::ignore = cuStreamEndCapture(CU_STREAM_PER_THREAD, &graph);
    return count;
  }

  // Keeps the tensor with what it should be full of, and returns it too.
  Tensor KeepLabelled(Tensor x, int64_t label) {
    kept_.push_back(Value::List({label, x}));
    return x;
  }

  std::vector<Value> Kept() { return std::exchange(kept_, {}); }

  // The different bytes that a tensor holds, in order.
  std::vector<int64_t> Bytes(Context& context, const Tensor& x) {
    const Tensor on_host = context.CopyToCpu(x);
    const std::set<int64_t> found(on_host.data<uint8_t>().begin(), on_host.data<uint8_t>().end());
    return {found.begin(), found.end()};
  }

  // Those of each tensor that Kept gives.
  std::vector<std::vector<int64_t>> KeptBytes(Context& context) {
    std::vector<std::vector<int64_t>> each;
    for (const Value& tensor : Kept()) each.push_back(Bytes(context, tensor.AsTensor()));
    return each;
  }

  // Waits for the GPU, after saying so at a gate, if one is named.
  Tensor Fetch(Context& context, const Tensor& x, const Value& gate) {
    if (!gate.is_null()) PassGate(std::string(gate.AsString()));
    return context.CopyToCpu(x);
  }

  Value Gate(const Value& gate) {
    if (!gate.is_null()) PassGate(std::string(gate.AsString()));
    return {};
  }

  int64_t ReadOnHost(const Tensor& x) { return x.data<uint8_t>()[0]; }

 private:
  Tensor own_;
  std::vector<Value> kept_;
};

// A Mixer whose results take each way onto the GPU in turn, or stay off it.
class GpuMixer {
 public:
  Tensor One(Context& context, const Keywords& args) {
    return Place(context, mixer_.One(context, args), 0);
  }

  std::tuple<Tensor, Tensor> Two(Context& context, const Keywords& args) {
    const auto [first, second] = mixer_.Two(context, args);
    return {Place(context, first, 0), Place(context, second, 1)};
  }

 private:
  Tensor Place(const Context& context, const Tensor& tensor, uint32_t result) {
    if (!context.has_gpu() || ++placed_ % 7 == 0) return tensor;
    Tensor placed = context.CopyToGpu(tensor);
    if (placed_ % 2 == 0) placed = CopyToOutput(context, placed, result);
    if (placed_ % 3 != 0) return placed;
    const Tensor& kept = kept_[placed_ / 3 % kept_.size()] = placed;
    return placed_ % 9 == 0 ? context.GpuView(kept.gpu_data<int64_t>(), kept.dtype(), kept.shape())
                            : kept;
  }

  Mixer mixer_;
  size_t placed_ = 0;
  std::array<Tensor, 4> kept_;
};

DAGLANE_ACTOR(GpuProbe, Echo, Pid, Scatter, Locate, Fill, FillWith, Fault, FillOwn, Collect,
              CollectAndCapture, Keep, KeepLabelled, Kept, Bytes, KeptBytes, Fetch, Gate,
              ReadOnHost);
DAGLANE_ACTOR(GpuMixer, One, Two);

}  // namespace daglane::testing
