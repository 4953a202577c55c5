#include "python/extension/cuda_streams.h"

#include <mutex>
#include <vector>

#include "absl/base/no_destructor.h"

namespace daglane::python {
namespace {

int current_gpu = kNoGpu;

std::mutex dropped_mutex;
absl::NoDestructor<std::vector<Tensor>> dropped;

void OrderStreams(int gpu, bool entering) {
  static nb::handle order_streams;
  if (PyDict_GetItemString(PyImport_GetModuleDict(), "torch") == nullptr) return;
  Imported(order_streams, "daglane._torch", "order_streams")(gpu, entering);
}

}  // namespace

int CurrentGpu() { return current_gpu; }

void EnterPython(int gpu) {
  current_gpu = gpu;
  if (gpu != kNoGpu) OrderStreams(gpu, /*entering=*/true);
}

void LeavePython(int gpu) {
  if (gpu == kNoGpu) return;
  std::vector<Tensor> gone;
  {
    const std::scoped_lock lock(dropped_mutex);
    gone.swap(*dropped);
  }
  OrderStreams(gpu, /*entering=*/false);
}

void DropAfterLeaving(Tensor tensor) {
  const std::scoped_lock lock(dropped_mutex);
  dropped->push_back(std::move(tensor));
}

}  // namespace daglane::python
