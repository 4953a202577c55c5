// Times a hand-over between two actors on one GPU, beside a bare copy and beside the same edge with
// no hint. With --untimed, it only checks that each gives the right results.

#include <cuda.h>
#include <daglane/client.h>

#include <format>

#include "tools/bench/measure.h"

namespace daglane::bench {
namespace {

struct Size {
  const char* label;
  int64_t bytes;
  const char* target;
};

constexpr std::array<Size, 3> kSizes = {{{"4 KiB", 4 << 10, "  (target: under 30 µs)"},
                                         {"1 MiB", 1 << 20, ""},
                                         {"64 MiB", 64 << 20, "  (target: at most 1.2 times)"}}};
constexpr int kRounds = 5;

using Workload = std::function<void(uint64_t)>;

void Must(CUresult result) {
  if (result != CUDA_SUCCESS) throw std::runtime_error("CUDA error " + std::to_string(result));
}

Workload HandOver(int64_t size, bool hinted) {
  const ActorOptions stage{
      .cpp = std::filesystem::canonical("/proc/self/exe").replace_filename("libgpu.so:GpuStage"),
      .num_gpus = 0.5,
      .gpu_ids = {0}};
  GraphBuilder builder;
  const Symbol x = builder.Actor("writer", stage).Bind("Produce", size, builder.Input("stamp"));
  builder.Output(
      builder.Actor("reader", stage).Bind("Stamp", hinted ? x.WithTensorTransport() : x));
  return [graph = Client::Start().Compile(builder)](uint64_t number) {
    const auto stamp = static_cast<uint8_t>(number);
    Check(graph.Execute(stamp).Get().AsInt() == stamp);
  };
}

// The same stamping and reading, around one copy in one process. Its memory is never freed.
Workload BareCopy(int64_t size) {
  CUcontext context = nullptr;
  Must(cuInit(0));
  Must(cuDevicePrimaryCtxRetain(&context, 0));
  Must(cuCtxSetCurrent(context));
  CUdeviceptr from = 0;
  CUdeviceptr to = 0;
  void* stamp = nullptr;
  CUevent end = nullptr;
  Must(cuMemAllocAsync(&from, size, nullptr));
  Must(cuMemAllocAsync(&to, size, nullptr));
  Must(cuMemHostAlloc(&stamp, 1, 0));
  Must(cuEventCreate(&end, CU_EVENT_DISABLE_TIMING));
  return [=](uint64_t number) {
    Must(cuMemsetD8Async(from + size - 1, number, 1, nullptr));
    Must(cuMemcpyDtoDAsync(to, from, size, nullptr));
    Must(cuMemcpyDtoHAsync(stamp, to + size - 1, 1, nullptr));
    Must(cuEventRecord(end, nullptr));
    while (cuEventQuery(end) == CUDA_ERROR_NOT_READY) {
    }
    Check(*static_cast<uint8_t*>(stamp) == static_cast<uint8_t>(number));
  };
}

// One size's graphs run at a time, so that few contexts take turns on the GPU.
void Measure(const Size& size, bool timed) {
  constexpr std::array kNames = {"bare copy", "Daglane, with the hint", "Daglane, with no hint"};
  const std::array workloads = {BareCopy(size.bytes), HandOver(size.bytes, /*hinted=*/true),
                                HandOver(size.bytes, /*hinted=*/false)};
  for (const Workload& workload : workloads) {
    for (const uint64_t number : {1, 2, 3}) workload(number);
  }
  if (!timed) return;
  std::array<std::vector<double>, kNames.size()> times;
  std::array<std::vector<double>, kNames.size()> ratios;
  for (int round = 0; round < kRounds; ++round) {
    for (size_t row = 0; row < kNames.size(); ++row) {
      times[row].push_back(Time(workloads[row]).at("p50"));
      ratios[row].push_back(times[row].back() / times[0].back());
    }
  }
  for (size_t row = 0; row < kNames.size(); ++row) {
    std::cout << std::format("{:>6}  {:<22} {:10.1f} µs {:8.2f} times the bare copy{}\n",
                             size.label, kNames[row], Summarise(times[row]).at("p50"),
                             Summarise(ratios[row]).at("p50"), row == 1 ? size.target : "")
              << std::flush;
  }
}

}  // namespace
}  // namespace daglane::bench

int main(int argc, char** argv) try {
  const bool timed = argc == 1 || std::string_view(argv[1]) != "--untimed";
  for (const auto& size : daglane::bench::kSizes) daglane::bench::Measure(size, timed);
} catch (const std::exception& error) {
  std::cerr << argv[0] << ": " << error.what() << '\n';
  return 1;
}
