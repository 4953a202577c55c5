#include "python/extension/result_allocator.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <mutex>

#include "absl/base/no_destructor.h"
#include "core/base/spin_lock.h"
#include "core/value/memory_location.h"
#include "worker/program/task.h"

namespace daglane::python {
namespace {

// Copying less than this costs no more than lending does.
constexpr size_t kSmallestLent = 16 << 10;
constexpr size_t kMostTrackedAllocations = 256;
constexpr int kPauseAfterKept = 100;

// NumPy's PyDataMem_Handler, and the place of PyDataMem_SetHandler in its table of functions. Both
// have been stable since NumPy 1.22, so nothing needs to be compiled against NumPy.
struct NumpyHandler {
  std::array<char, 127> name;
  uint8_t version;
  void* context;
  void* (*allocate)(void* context, size_t bytes);
  void* (*allocate_zeroed)(void* context, size_t count, size_t size);
  void* (*reallocate)(void* context, void* data, size_t bytes);
  void (*free)(void* context, void* data, size_t bytes);
};
constexpr size_t kSetHandlerIndex = 304;
constexpr const char* kHandlerCapsule = "mem_handler";

// The one that NumPy used before, which serves all other allocations.
const NumpyHandler* usual_handler = nullptr;
thread_local ResultAllocator* current_allocator = nullptr;

// The tensors whose memory NumPy has been given and has not freed. Thread-safe.
class LentTensors {
 public:
  static LentTensors& Get() {
    static absl::NoDestructor<LentTensors> tensors;
    return *tensors;
  }

  void Add(Value tensor) {
    const std::scoped_lock lock(lock_);
    tensors_.push_back(std::move(tensor));
  }

  // Null if there is none at that address.
  Value Find(const void* data) {
    const std::scoped_lock lock(lock_);
    const auto found = std::ranges::find(tensors_, data, DataOf);
    return found == tensors_.end() ? Value() : *found;
  }

  bool Remove(const void* data) {
    // The last reference must not go under the lock.
    const Value tensor = Find(data);
    if (tensor.is_null()) return false;
    const std::scoped_lock lock(lock_);
    tensors_.erase(std::ranges::find(tensors_, data, DataOf));
    return true;
  }

 private:
  static const void* DataOf(const Value& tensor) { return tensor.raw().data; }

  SpinLock lock_;
  std::vector<Value> tensors_;
};

void* AllocateForNumpy(void* /*context*/, size_t bytes) {
  auto usual = [bytes] { return usual_handler->allocate(usual_handler->context, bytes); };
  return bytes < kSmallestLent || current_allocator == nullptr
             ? usual()
             : current_allocator->Allocate(bytes, usual);
}

void* AllocateZeroedForNumpy(void* /*context*/, size_t count, size_t size) {
  bool is_zeroed = false;
  auto usual = [&] {
    is_zeroed = true;
    return usual_handler->allocate_zeroed(usual_handler->context, count, size);
  };
  // NumPy has checked that the product fits.
  const size_t bytes = count * size;
  void* data = bytes < kSmallestLent || current_allocator == nullptr
                   ? usual()
                   : current_allocator->Allocate(bytes, usual);
  return is_zeroed || data == nullptr ? data : std::memset(data, 0, bytes);
}

void* ReallocateForNumpy(void* /*context*/, void* data, size_t bytes) {
  const Value lent = LentTensors::Get().Find(data);
  if (lent.is_null()) return usual_handler->reallocate(usual_handler->context, data, bytes);
  // Unlike allocate, this may be called without the GIL.
  void* moved = usual_handler->reallocate(usual_handler->context, nullptr, bytes);
  if (moved == nullptr) return nullptr;
  std::memcpy(moved, data, std::min<size_t>(bytes, lent.raw().word));
  LentTensors::Get().Remove(data);
  return moved;
}

void FreeForNumpy(void* /*context*/, void* data, size_t bytes) {
  if (!LentTensors::Get().Remove(data)) usual_handler->free(usual_handler->context, data, bytes);
}

// NumPy keeps the handler in a context variable, so other threads go on using the usual one.
void InstallHandler() {
  static NumpyHandler handler{
      {"daglane"},        1,           nullptr, AllocateForNumpy, AllocateZeroedForNumpy,
      ReallocateForNumpy, FreeForNumpy};
  const nb::module_ numpy = nb::module_::import_("numpy");
  const bool is_numpy_1 = nb::cast<std::string>(numpy.attr("__version__")).starts_with("1.");
  const nb::object table =
      numpy.attr(is_numpy_1 ? "core" : "_core").attr("_multiarray_umath").attr("_ARRAY_API");
  void* const* functions = static_cast<void**>(PyCapsule_GetPointer(table.ptr(), nullptr));
  const auto set_handler = reinterpret_cast<PyObject* (*)(PyObject*)>(functions[kSetHandlerIndex]);
  const nb::object capsule = Steal(PyCapsule_New(&handler, kHandlerCapsule, nullptr));
  // The reference to the earlier handler is never dropped.
  PyObject* earlier = Steal(set_handler(capsule.ptr())).release().ptr();
  usual_handler = static_cast<NumpyHandler*>(PyCapsule_GetPointer(earlier, kHandlerCapsule));
}

bool IsNumpyLoaded() { return PyDict_GetItemString(PyImport_GetModuleDict(), "numpy") != nullptr; }

}  // namespace

ResultAllocator::ResultAllocator(const daglane_call& call, std::span<ResultForecast> forecasts,
                                 Packer& packer)
    : call_(call), forecasts_(forecasts), packer_(packer) {
  if (usual_handler != nullptr) current_allocator = this;
}

ResultAllocator::~ResultAllocator() {
  if (usual_handler != nullptr) current_allocator = nullptr;
}

void* ResultAllocator::Allocate(size_t bytes, absl::FunctionRef<void*()> allocate) try {
  void* data = nullptr;
  for (size_t result = 0; result < forecasts_.size() && data == nullptr; ++result) {
    ResultForecast& forecast = forecasts_[result];
    if (forecast.bytes != bytes || forecast.pause != 0 || !forecast.lent.is_null() ||
        forecast.position != std::ssize(forecast.allocations))
      continue;
    forecast.lent = static_cast<const worker::Task*>(call_.worker)
                        ->BorrowIfOnlySent(result, forecast.dtype, forecast.shape);
    if (forecast.lent.is_null()) continue;
    packer_.Expect(forecast.lent);
    LentTensors::Get().Add(forecast.lent);
    data = forecast.lent.raw().data;
  }
  if (data == nullptr) data = allocate();
  for (ResultForecast& forecast : forecasts_) {
    if (forecast.bytes == bytes && forecast.allocations.size() < kMostTrackedAllocations)
      forecast.allocations.push_back(data);
  }
  return data;
} catch (const std::bad_alloc&) {
  return nullptr;
}

void ResultAllocator::Finish(Value& returned) {
  const bool is_split = forecasts_.size() > 1;
  const bool has_results =
      !is_split || (returned.kind() == Value::Kind::kList && returned.size() == forecasts_.size());
  for (size_t result = 0; result < forecasts_.size(); ++result) {
    ResultForecast& forecast = forecasts_[result];
    if (has_results) Learn(is_split ? returned[result] : returned, forecast);
    forecast.allocations.clear();
    forecast.pause = std::max(forecast.pause - 1, 0);
  }
  for (ResultForecast& forecast : forecasts_) {
    const Value lent = std::move(forecast.lent);
    if (lent.is_null() || LentTensors::Get().Find(lent.raw().data).is_null()) continue;
    forecast.pause = kPauseAfterKept;
    returned = *ReplaceTensors(
        std::move(returned),
        [&](const Value& each) { return each.raw().owner == lent.raw().owner; },
        [](const Tensor& kept) -> Value { return kept.Clone(); });
  }
}

void ResultAllocator::Learn(const Value& result, ResultForecast& forecast) {
  const daglane_value& raw = result.raw();
  if (!result.is_tensor() || raw.word < kSmallestLent || raw.flags != 0 ||
      PythonTypeOf(result) != PythonType::kPlain || !IsNumpyLoaded()) {
    forecast.bytes = 0;
    return;
  }
  if (usual_handler == nullptr) InstallHandler();
  // An address may have been used again, so the last allocation there is the result's.
  const auto found = std::ranges::find(std::views::reverse(forecast.allocations), raw.data);
  forecast.position = static_cast<int>(found.base() - forecast.allocations.begin()) - 1;
  forecast.dtype = static_cast<DType>(raw.dtype);
  forecast.shape.assign(raw.shape, raw.shape + raw.rank);
  forecast.bytes = raw.word;
}

}  // namespace daglane::python
