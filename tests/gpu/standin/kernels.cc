// The stand-in's kernels: the product's own, compiled for the processor, and the few that tests
// use. It runs a grid's threads one after another, last first.
#include <cuda_fp16.h>

#include <cstring>
#include <map>
#include <span>
#include <vector>

#include "tests/gpu/standin/driver.h"

namespace {

// NOLINTBEGIN(readability-identifier-naming)
thread_local uint3 gridDim, blockDim, blockIdx, threadIdx;
// NOLINTEND(readability-identifier-naming)

}  // namespace

#include "worker/ops/cuda/kernels.cu"

namespace standin = daglane::standin;
namespace kernels = daglane::worker::kernels;

namespace {

// That of the kernel that this thread is running.
thread_local CUcontext running_context = nullptr;

// The one in tests/gpu/actors.cc, which is only ever given a bad address.
void WriteWord(uint64_t /*address*/) { running_context->fault = CUDA_ERROR_ILLEGAL_ADDRESS; }

int8_t* ElementsAt(CUdeviceptr address, size_t size) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return static_cast<int8_t*>(StandinHostAddress(reinterpret_cast<void*>(address), size));
}

}  // namespace

CUresult StandinRelu(CUdeviceptr out, CUdeviceptr in, size_t size, CUstream stream) {
  return standin::Enqueue(stream, [=] {
    std::ranges::transform(std::span(ElementsAt(in, size), size), ElementsAt(out, size),
                           [](int8_t each) { return std::max<int8_t>(each, 0); });
  });
}

CUresult StandinAssert(CUdeviceptr condition, CUstream stream) {
  return standin::Enqueue(stream, [=, context = standin::CurrentContext()] {
    if (*ElementsAt(condition, 1) == 0) context->fault = CUDA_ERROR_ASSERT;
  });
}

// NOLINTNEXTLINE(readability-identifier-naming)
struct CUfunc_st {
  template <class Arguments>
  explicit CUfunc_st(void (*kernel)(Arguments))
      : size(sizeof(Arguments)), run([kernel](const void* bytes) {
          Arguments arguments;
          std::memcpy(&arguments, bytes, sizeof arguments);
          kernel(arguments);
        }) {}

  size_t size;
  std::function<void(const void*)> run;
};

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  REQUIRE_CONTEXT();
  constexpr uint32_t kFatBinary = 0xBA55ED50;
  *module = nullptr;
  if (*static_cast<const uint32_t*>(image) == kFatBinary)
    return standin::DriverVersion() / 1000 < CUDA_VERSION / 1000 ? CUDA_ERROR_INVALID_IMAGE
                                                                 : CUDA_SUCCESS;
  const bool is_ptx = std::string_view(static_cast<const char*>(image)).starts_with(".version");
  return is_ptx ? CUDA_SUCCESS : CUDA_ERROR_INVALID_IMAGE;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char* name) {
  static auto& known =
      *new std::map<std::string, CUfunc_st>{{"MapElements", CUfunc_st(kernels::MapElements)},
                                            {"ScanParts", CUfunc_st(kernels::ScanParts)},
                                            {"MergeParts", CUfunc_st(kernels::MergeParts)},
                                            {"Normalise", CUfunc_st(kernels::Normalise)},
                                            {"WriteWord", CUfunc_st(WriteWord)}};
  if (!known.contains(name)) return CUDA_ERROR_NOT_FOUND;
  *function = &known.at(name);
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned, unsigned, unsigned threads,
                        unsigned, unsigned, unsigned, CUstream stream, void** parameters, void**) {
  if (blocks == 0 || threads == 0 || threads > 1024) return CUDA_ERROR_INVALID_VALUE;
  std::vector<uint64_t> words(function->size / sizeof(uint64_t));
  std::memcpy(words.data(), parameters[0], function->size);
  std::ranges::transform(words, words.begin(), standin::ToHostIfAddress);
  return standin::Enqueue(stream, [=, context = standin::CurrentContext()] {
    running_context = context;
    gridDim.x = blocks;
    blockDim.x = threads;
    for (blockIdx.x = blocks; blockIdx.x-- > 0;) {
      for (threadIdx.x = threads; threadIdx.x-- > 0;) function->run(words.data());
    }
  });
}
