#include "python/extension/list_conversion.h"

#include <array>
#include <vector>

#include "core/value/packed_list.h"

namespace daglane::python {
namespace {

// It runs no Python code, so the containers cannot change under it.
class ListPacker {
 public:
  using enum PackedToken::Kind;

  bool Put(PyObject* object, int levels) {
    if (PyUnicode_CheckExact(object)) return PutString(object);
    if (PyLong_CheckExact(object)) {
      int overflow = 0;
      const int64_t number = PyLong_AsLongLongAndOverflow(object, &overflow);
      number < 0 ? writer_.Put(kNegativeInt, ~number) : writer_.Put(kInt, number);
      return overflow == 0;
    }
    if (PyFloat_CheckExact(object)) {
      writer_.Put(kFloat, std::bit_cast<uint64_t>(PyFloat_AsDouble(object)));
    } else if (object == Py_None) {
      writer_.Put(kNull, 0);
    } else if (PyBool_Check(object)) {
      writer_.Put(kBool, object == Py_True ? 1 : 0);
    } else if (PyBytes_CheckExact(object)) {
      const auto size = static_cast<size_t>(PyBytes_Size(object));
      writer_.Put(kBytes, size, {PyBytes_AsString(object), size});
    } else {
      return levels > 0 && PutContainer(object, levels - 1);
    }
    return true;
  }

  Value Finish() && { return std::move(writer_).Finish(); }

 private:
  struct SharedString {
    PyObject* object;
    uint64_t position;
  };

  bool PutContainer(PyObject* object, int levels) {
    if (PyDict_CheckExact(object)) {
      writer_.Put(kMap, PyDict_Size(object));
      PyObject* key = nullptr;
      PyObject* value = nullptr;
      for (Py_ssize_t position = 0; PyDict_Next(object, &position, &key, &value) != 0;) {
        if (!PyUnicode_CheckExact(key) || !PutString(key) || !Put(value, levels)) return false;
      }
      return true;
    }
    const bool is_list = PyList_CheckExact(object);
    if (!is_list && !PyTuple_CheckExact(object)) return false;
    const Py_ssize_t size = Py_SIZE(object);
    writer_.Put(is_list ? kList : kTuple, size);
    for (Py_ssize_t i = 0; i < size; ++i) {
      if (!Put(is_list ? PyList_GetItem(object, i) : PyTuple_GetItem(object, i), levels))
        return false;
    }
    return true;
  }

  // A string that appears again, as the keys of records do, is written once.
  bool PutString(PyObject* object) {
    SharedString* shared = nullptr;
    if (Py_REFCNT(object) > 1) {
      constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
      shared = &recent_[(reinterpret_cast<uintptr_t>(object) * kGoldenRatio) >> (64 - kRecentBits)];
      if (shared->object == object) return writer_.Put(kRepeat, shared->position), true;
    }
    Py_ssize_t size = 0;
    const char* text = PyUnicode_AsUTF8AndSize(object, &size);
    // A string with a lone surrogate is not valid UTF-8.
    if (text == nullptr) return PyErr_Clear(), false;
    if (shared != nullptr) *shared = {object, num_shared_++};
    writer_.Put(shared != nullptr ? kSharedString : kString, size,
                {text, static_cast<size_t>(size)});
    return true;
  }

  static constexpr int kRecentBits = 9;

  PackedListWriter writer_;
  std::array<SharedString, 1 << kRecentBits> recent_{};
  uint64_t num_shared_ = 0;
};

class ListUnpacker {
 public:
  explicit ListUnpacker(const Value& packed) : reader_(packed) {}

  nb::object Take(int depth) {
    using enum PackedToken::Kind;
    const PackedToken token = reader_.Take(depth);
    const auto size = static_cast<Py_ssize_t>(token.number);
    switch (token.kind) {
      case kNull:
        return nb::none();
      case kBool:
        return nb::bool_(token.number != 0);
      case kInt:
        return Steal(PyLong_FromLongLong(static_cast<int64_t>(token.number)));
      case kNegativeInt:
        return Steal(PyLong_FromLongLong(static_cast<int64_t>(~token.number)));
      case kFloat:
        return Steal(PyFloat_FromDouble(std::bit_cast<double>(token.number)));
      case kString:
        return Text(token.payload);
      case kBytes:
        return nb::bytes(token.payload.data(), token.payload.size());
      case kSharedString:
        return shared_.emplace_back(Text(token.payload));
      case kRepeat:
        return shared_[token.number];
      case kList:
        return Fill(Steal(PyList_New(size)), PyList_SetItem, depth);
      case kTuple:
        return Fill(Steal(PyTuple_New(size)), PyTuple_SetItem, depth);
      case kMap:
        break;
    }
    nb::dict dict;
    for (Py_ssize_t i = 0; i < size; ++i) {
      const nb::object key = Take(depth + 1);
      dict[key] = Take(depth + 1);
    }
    return dict;
  }

 private:
  static nb::object Text(std::string_view utf8) {
    return Steal(PyUnicode_DecodeUTF8(utf8.data(), static_cast<Py_ssize_t>(utf8.size()), nullptr));
  }

  nb::object Fill(nb::object sequence, decltype(PyList_SetItem) set_item, int depth) {
    for (Py_ssize_t i = 0; i < Py_SIZE(sequence.ptr()); ++i)
      set_item(sequence.ptr(), i, Take(depth + 1).release().ptr());
    return sequence;
  }

  PackedListReader reader_;
  std::vector<nb::object> shared_;
};

}  // namespace

Value PackList(nb::handle container, int levels) {
  ListPacker packer;
  return packer.Put(container.ptr(), levels) ? std::move(packer).Finish() : Value();
}

nb::object UnpackPackedList(const Value& packed) { return ListUnpacker(packed).Take(0); }

}  // namespace daglane::python
