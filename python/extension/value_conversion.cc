#include "python/extension/value_conversion.h"

#include <algorithm>

#include "core/value/memory_location.h"
#include "core/value/wire_codec.h"
#include "python/extension/array_conversion.h"

namespace daglane::python {
namespace {

using Kind = Value::Kind;

// Leaves room for what the runtime wraps around a value. Anything deeper, or circular, is pickled.
constexpr int kDeepest = kMaxDepth - 8;

// A value that was packed on its own, so that it keeps its form inside another.
struct Packed {
  Value value;
};

nb::object Steal(PyObject* made) {
  if (made == nullptr) throw nb::python_error();
  return nb::steal(made);
}

bool SameTensor(const daglane_value& a, const daglane_value& b) {
  return a.data == b.data && a.dtype == b.dtype && a.flags == b.flags &&
         std::ranges::equal(std::span(a.shape, a.rank), std::span(b.shape, b.rank));
}

// Copying a small tensor in host memory costs less than finding out whose it is.
bool IsWorthSharing(const Value& value) {
  return value.raw().word > kLargestPackedPayload || IsOnGpu(value);
}

class Unpacker {
 public:
  explicit Unpacker(const Value& root) { CountOwners(root); }

  nb::object Unpack(const Value& value) const {
    const daglane_value& raw = value.raw();
    switch (value.kind()) {
      case Kind::kBool:
        return nb::bool_(value.AsBool());
      case Kind::kInt:
        return Steal(PyLong_FromLongLong(value.AsInt()));
      case Kind::kFloat:
        return nb::float_(value.AsFloat());
      case Kind::kString:
        return Steal(PyUnicode_DecodeUTF8(static_cast<const char*>(raw.data),
                                          static_cast<Py_ssize_t>(raw.word), nullptr));
      case Kind::kBytes:
        return nb::bytes(raw.data, raw.word);
      case Kind::kTensor:
        if (!IsWorthSharing(value)) return WrapTensor(value.AsTensor().Clone(), true);
        return WrapTensor(value.AsTensor(), IsOurs(raw.owner));
      case Kind::kList:
        return UnpackList(value);
      case Kind::kMap: {
        nb::dict dict;
        for (size_t i = 0; i < value.size(); ++i)
          dict[Unpack(Value::Children(raw)[2 * i])] = Unpack(value[i]);
        return dict;
      }
      default:
        return nb::none();
    }
  }

 private:
  // Several tensors may view one slot. They are writable if their references are all that it has.
  void CountOwners(const Value& value) {
    const daglane_object* owner = value.raw().owner;
    if (value.kind() >= Kind::kList && detail::IsUnique(owner)) {
      for (const Value& child : Value::Children(value.raw())) CountOwners(child);
    } else if (value.kind() < Kind::kList && IsWorthSharing(value) && owner != nullptr) {
      const auto known = std::ranges::find(unseen_, owner, &Unseen::first);
      Unseen& entry =
          known != unseen_.end()
              ? *known
              : unseen_.emplace_back(owner, __atomic_load_n(&owner->references, __ATOMIC_ACQUIRE));
      --entry.second;
    }
  }

  bool IsOurs(const daglane_object* owner) const {
    return !detail::HasFlag(owner, DAGLANE_OBJECT_READ_ONLY) &&
           std::ranges::count(unseen_, Unseen{owner, 0}) != 0;
  }

  nb::object UnpackList(const Value& value) const {
    static nb::handle unpickle;
    nb::list items;
    for (const Value& item : value.AsList()) items.append(Unpack(item));
    if (PythonTypeOf(value) == PythonType::kTuple) return nb::tuple(items);
    if (PythonTypeOf(value) == PythonType::kPickled)
      return Imported(unpickle, "daglane._pickling", "unpickle")(*items);
    return items;
  }

  // An owner, and how many of its references are outside the value.
  using Unseen = std::pair<const daglane_object*, uint32_t>;
  absl::InlinedVector<Unseen, 2> unseen_;
};

}  // namespace

Value Packer::Pack(nb::handle object) {
  Value value;
  return TryPack(object, 0, value) ? std::move(value) : Pickle(object);
}

bool Packer::TryPack(nb::handle object, int depth, Value& out) {
  PyObject* raw = object.ptr();
  if (raw == Py_None) return true;
  if (PyLong_CheckExact(raw)) {
    int overflow = 0;
    out = PyLong_AsLongLongAndOverflow(raw, &overflow);
    return overflow == 0;
  }
  if (PyBytes_CheckExact(raw)) {
    out = Value::Bytes({PyBytes_AsString(raw), static_cast<size_t>(PyBytes_Size(raw))});
  } else if (PyUnicode_CheckExact(raw)) {
    Py_ssize_t size = 0;
    const char* text = PyUnicode_AsUTF8AndSize(raw, &size);
    // A string with a lone surrogate is not valid UTF-8, so it is pickled.
    if (text == nullptr) return PyErr_Clear(), false;
    out = std::string_view(text, size);
  } else if (PyFloat_CheckExact(raw)) {
    out = PyFloat_AsDouble(raw);
    return true;
  } else if (PyBool_Check(raw)) {
    out = raw == Py_True;
    return true;
  } else if (PyList_CheckExact(raw) || PyTuple_CheckExact(raw)) {
    return TryPackItems(object, Kind::kList, depth, out);
  } else if (PyDict_CheckExact(raw)) {
    return TryPackItems(object, Kind::kMap, depth, out);
  } else if (nb::isinstance<Packed>(object)) {
    out = nb::inst_ptr<Packed>(object)->value;
    return true;
  } else if (!TryPackArray(object, out)) {
    return false;
  }
  bytes_ += out.raw().word;
  return true;
}

bool Packer::TryPackItems(nb::handle items, Kind kind, int depth, Value& out) {
  if (depth == kDeepest) return false;
  // A snapshot, since packing a tensor runs Python code, and so other threads.
  absl::InlinedVector<nb::object, 8> children;
  if (kind == Kind::kList) {
    for (const nb::handle item : items) children.push_back(nb::borrow(item));
  } else {
    for (const auto& [key, value] : nb::borrow<nb::dict>(items)) {
      if (!PyUnicode_CheckExact(key.ptr())) return false;
      children.insert(children.end(), {nb::borrow(key), nb::borrow(value)});
    }
  }
  bool plain = true;
  out = Value::Container(kind, children.size(), [&](size_t i) {
    Value child;
    plain = plain && TryPack(children[i], depth + 1, child);
    return child;
  });
  if (PyTuple_CheckExact(items.ptr())) out = WithPythonType(std::move(out), PythonType::kTuple);
  return plain;
}

bool Packer::TryPackArray(nb::handle object, Value& out) {
  nb::object keeper;
  out = ViewArray(object, gpu_, keeper);
  if (out.is_null()) return false;
  for (const Value& borrowed : borrowed_) {
    if (!SameTensor(borrowed.raw(), out.raw())) continue;
    out = WithPythonType(borrowed, PythonTypeOf(out));
    return true;
  }
  keepers_.push_back(std::move(keeper));
  return true;
}

Value Packer::Pickle(nb::handle object) {
  static nb::handle pickle;
  // The pickler calls `take` with each object that it meets, and leaves out those that are taken.
  std::vector<Value> parts(1);
  const nb::object take = nb::cpp_function([&](nb::handle array) {
    Value tensor;
    if (!TryPackArray(array, tensor)) return false;
    bytes_ += tensor.raw().word;
    parts.push_back(std::move(tensor));
    return true;
  });
  const nb::object pickled =
      Imported(pickle, "daglane._pickling", "pickle_around_arrays")(object, take);
  parts[0] = Pack(pickled);
  return WithPythonType(Value::List(parts), PythonType::kPickled);
}

nb::object Unpack(const Value& value) { return Unpacker(value).Unpack(value); }

void BindValues(nb::module_& module) {
  BindArrays(module);
  nb::class_<Packed>(module, "Packed")
      .def(
          "__init__",
          [](Packed* self, nb::handle object) { new (self) Packed{Settle(Packer().Pack(object))}; },
          nb::arg("value").none())
      .def("unpack", [](const Packed& self) { return Unpack(Value(self.value)); });
}

}  // namespace daglane::python
