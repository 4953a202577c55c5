#include "python/extension/array_conversion.h"

#include <dlpack/dlpack.h>

#include <algorithm>
#include <array>

#include "core/value/memory_location.h"
#include "core/value/value_type.h"

namespace daglane::python {
namespace {

struct Spelling {
  DType dtype;
  DLDataTypeCode dlpack;
  // The buffer protocol's, or empty.
  std::string_view format;
};

// In the order of DType.
constexpr std::array<Spelling, 17> kSpellings = {{
    {DType::kBool, kDLBool, "?"},
    {DType::kInt8, kDLInt, "b"},
    {DType::kInt16, kDLInt, "h"},
    {DType::kInt32, kDLInt, "i"},
    {DType::kInt64, kDLInt, "l"},
    {DType::kUInt8, kDLUInt, "B"},
    {DType::kUInt16, kDLUInt, "H"},
    {DType::kUInt32, kDLUInt, "I"},
    {DType::kUInt64, kDLUInt, "L"},
    {DType::kFloat16, kDLFloat, "e"},
    {DType::kBFloat16, kDLBfloat, ""},
    {DType::kFloat32, kDLFloat, "f"},
    {DType::kFloat64, kDLFloat, "d"},
    {DType::kComplex64, kDLComplex, "Zf"},
    {DType::kComplex128, kDLComplex, "Zd"},
    {DType::kFloat8E4M3FN, kDLFloat8_e4m3fn, ""},
    {DType::kFloat8E5M2, kDLFloat8_e5m2, ""},
}};

const Spelling& SpellingOf(DType dtype) { return kSpellings[static_cast<size_t>(dtype) - 1]; }

// A class of a module that somebody has imported already, or null.
PyTypeObject* LoadedType(PyObject*& cache, const char* module, const char* name) {
  if (cache == nullptr) {
    PyObject* loaded = PyDict_GetItemString(PyImport_GetModuleDict(), module);
    if (loaded != nullptr) cache = PyObject_GetAttrString(loaded, name);
    // The module may be halfway through its import.
    if (cache == nullptr) PyErr_Clear();
  }
  return reinterpret_cast<PyTypeObject*>(cache);
}

Value ViewBuffer(nb::handle object, PythonType python_type, nb::object& keeper) {
  PyObject* memory = PyMemoryView_FromObject(object.ptr());
  if (memory == nullptr) {
    PyErr_Clear();
    return {};
  }
  keeper = nb::steal(memory);
  const Py_buffer buffer = BufferOf(keeper);
  std::string_view format = buffer.format;
  if (format.starts_with('=') || format.starts_with('<')) format.remove_prefix(1);
  if (format == "q" || format == "Q") format = format == "q" ? "l" : "L";
  const auto* spelling = std::ranges::find(kSpellings, format, &Spelling::format);
  if (spelling == kSpellings.end() || std::cmp_not_equal(SizeOf(spelling->dtype), buffer.itemsize))
    return {};
  // A date or a void presents itself as its bytes.
  if (python_type == PythonType::kNumpyScalar && buffer.ndim != 0) return {};
  Shape strides(buffer.strides, buffer.strides + buffer.ndim);
  for (int64_t& stride : strides) {
    if (stride % buffer.itemsize != 0) return {};
    stride /= buffer.itemsize;
  }
  return WithPythonType(
      Tensor::View(buffer.buf, spelling->dtype, std::span(buffer.shape, buffer.ndim), strides),
      python_type);
}

Value ViewTorch(nb::handle object, int gpu, nb::object& keeper) {
  static nb::handle export_tensor;
  keeper = Imported(export_tensor, "daglane._torch", "export_tensor")(object, gpu);
  if (keeper.is_none()) return {};
  // The capsule is not renamed, so it frees its tensor when it goes.
  const auto* managed =
      static_cast<DLManagedTensor*>(PyCapsule_GetPointer(keeper.ptr(), "dltensor"));
  if (managed == nullptr) throw nb::python_error();
  const DLTensor& tensor = managed->dl_tensor;
  const auto* spelling = std::ranges::find_if(kSpellings, [&](const Spelling& each) {
    return each.dlpack == tensor.dtype.code && 8 * SizeOf(each.dtype) == tensor.dtype.bits &&
           tensor.dtype.lanes == 1;
  });
  if (spelling == kSpellings.end()) return {};
  const MemoryLocation location = tensor.device.device_type == kDLCUDA ? MemoryLocation::kGpu
                                  : object.attr("is_cuda").is(Py_True) ? MemoryLocation::kLeavingGpu
                                                                       : MemoryLocation::kHost;
  Value view = WithPythonType(
      Tensor::View(static_cast<const char*>(tensor.data) + tensor.byte_offset, spelling->dtype,
                   std::span(tensor.shape, tensor.ndim),
                   std::span(tensor.strides, tensor.strides == nullptr ? 0 : tensor.ndim)),
      object.attr("requires_grad").is(Py_True) ? PythonType::kTorchWithGradient
                                               : PythonType::kTorch);
  return WithLocation(std::move(view), location);
}

// Keeps a tensor for the NumPy arrays that view it.
struct TensorBuffer {
  Tensor tensor;
  bool writable;
};

int GetBuffer(PyObject* self, Py_buffer* view, int flags) {
  const auto& [tensor, writable] = *nb::inst_ptr<TensorBuffer>(self);
  if (PyBuffer_FillInfo(view, self, tensor.raw().data, static_cast<Py_ssize_t>(tensor.num_bytes()),
                        writable ? 0 : 1, flags) != 0) {
    return -1;
  }
  if ((flags & PyBUF_FORMAT) == 0 || (flags & PyBUF_ND) == 0) return 0;
  view->format = const_cast<char*>(SpellingOf(tensor.dtype()).format.data());
  view->itemsize = static_cast<Py_ssize_t>(SizeOf(tensor.dtype()));
  view->ndim = static_cast<int>(tensor.rank());
  view->shape = const_cast<int64_t*>(tensor.shape().data());
  // No strides means row-major.
  view->strides = nullptr;
  return 0;
}

nb::object WrapForTorch(Tensor tensor, bool copy) {
  static nb::handle import_tensor;
  const bool with_gradient = PythonTypeOf(tensor) == PythonType::kTorchWithGradient;
  Imported(import_tensor, "daglane._torch", "import_tensor");
  struct Export {
    ~Export() {
      if (tensor.on_gpu()) DropAfterLeaving(std::move(tensor));
    }

    Tensor tensor;
    DLManagedTensor managed;
  };
  auto* exported = new Export{std::move(tensor)};
  const Tensor& kept = exported->tensor;
  exported->managed = {
      .dl_tensor = {.data = kept.raw().data,
                    .device = kept.on_gpu() ? DLDevice{kDLCUDA, CurrentGpu()} : DLDevice{kDLCPU, 0},
                    .ndim = static_cast<int32_t>(kept.rank()),
                    .dtype = {static_cast<uint8_t>(SpellingOf(kept.dtype()).dlpack),
                              static_cast<uint8_t>(8 * SizeOf(kept.dtype())), 1},
                    .shape = const_cast<int64_t*>(kept.shape().data())},
      .manager_ctx = exported,
      .deleter = [](DLManagedTensor* self) { delete static_cast<Export*>(self->manager_ctx); }};
  // Whoever takes the tensor renames the capsule, and calls the deleter in its stead.
  const nb::object capsule =
      nb::steal(PyCapsule_New(&exported->managed, "dltensor", [](PyObject* self) {
        if (PyCapsule_IsValid(self, "dltensor") == 0) return;
        auto* untaken = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(self, "dltensor"));
        untaken->deleter(untaken);
      }));
  return import_tensor(capsule, copy, with_gradient);
}

}  // namespace

Value ViewArray(nb::handle object, int gpu, nb::object& keeper) {
  static PyObject* array = nullptr;
  static PyObject* scalar = nullptr;
  static PyObject* tensor = nullptr;
  // A subclass may mean more than its elements, so it is left to pickle.
  PyTypeObject* type = Py_TYPE(object.ptr());
  if (type == LoadedType(array, "numpy", "ndarray"))
    return ViewBuffer(object, PythonType::kPlain, keeper);
  if (type == LoadedType(tensor, "torch", "Tensor")) return ViewTorch(object, gpu, keeper);
  PyTypeObject* generic = LoadedType(scalar, "numpy", "generic");
  const bool is_scalar = generic != nullptr && PyType_IsSubtype(type, generic) != 0 &&
                         (PyType_GetFlags(type) & Py_TPFLAGS_HEAPTYPE) == 0;
  return is_scalar ? ViewBuffer(object, PythonType::kNumpyScalar, keeper) : Value();
}

nb::object WrapTensor(Tensor tensor, bool writable) {
  static nb::handle as_array;
  if (tensor.on_gpu()) return WrapForTorch(std::move(tensor), /*copy=*/!writable);
  const PythonType python_type = PythonTypeOf(tensor);
  const bool for_torch = IsTorch(python_type) || SpellingOf(tensor.dtype()).format.empty();
  if (!tensor.contiguous() || (for_torch && !writable)) {
    tensor = tensor.Clone();
    writable = true;
  }
  if (for_torch) return WrapForTorch(std::move(tensor), /*copy=*/false);
  const nb::object array =
      Imported(as_array, "numpy", "asarray")(TensorBuffer{std::move(tensor), writable});
  return python_type == PythonType::kNumpyScalar ? array[nb::tuple()] : array;
}

void BindArrays(nb::module_& module) {
  static const std::array<PyType_Slot, 2> kSlots = {
      {{Py_bf_getbuffer, reinterpret_cast<void*>(GetBuffer)}, {}}};
  const nb::class_<TensorBuffer> bound(module, "TensorBuffer", nb::type_slots(kSlots.data()));
}

}  // namespace daglane::python
