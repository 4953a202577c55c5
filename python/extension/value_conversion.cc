#include "python/extension/value_conversion.h"

#include <algorithm>

#include "core/value/definition.h"
#include "core/value/memory_location.h"
#include "core/value/packed_list.h"
#include "core/value/skipped_value.h"
#include "core/value/wire_codec.h"
#include "python/extension/array_conversion.h"
#include "python/extension/list_conversion.h"

namespace daglane::python {
namespace {

using Kind = Value::Kind;

// Leaves room for what the runtime wraps around a value. Anything deeper, or circular, is pickled.
constexpr int kDeepest = kMaxDepth - 8;

// A value that was packed on its own, so that it keeps its form inside another.
struct Packed {
  Value value;
};

// The type of SKIPPED, and of what stands for the end of a generator.
struct Skipped {
  Value value;
};

nb::handle skipped_object;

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
        return IsPackedList(value) ? UnpackPackedList(value) : nb::bytes(raw.data, raw.word);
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
        return value.is_skipped() ? nb::borrow(skipped_object) : nb::none();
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
    for (const Value& item : value.AsList())
      items.append(IsPickled(value) && IsDefinition(item) ? LoadDefinition(item) : Unpack(item));
    if (PythonTypeOf(value) == PythonType::kTuple) return nb::tuple(items);
    if (PythonTypeOf(value) == PythonType::kPickled)
      return Imported(unpickle, "daglane._pickling", "unpickle")(*items);
    return items;
  }

  nb::object LoadDefinition(const Value& definition) const {
    static nb::handle find;
    static nb::handle load;
    const nb::object key = Unpack(definition[1]);
    nb::object found = Imported(find, "daglane._by_value", "find_received")(key);
    if (!found.is_none()) return found;
    return Imported(load, "daglane._by_value", "load")(Unpack(definition[0]), key);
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
  } else if (nb::isinstance<Skipped>(object)) {
    out = nb::inst_ptr<Skipped>(object)->value;
    return true;
  } else if (!TryPackArray(object, out)) {
    return false;
  }
  bytes_ += out.raw().word;
  return true;
}

bool Packer::TryPackItems(nb::handle items, Kind kind, int depth, Value& out) {
  if (depth == kDeepest) return false;
  if (packs_lists_ && nb::len(items) >= kShortestPackedList) {
    out = PackList(items, kDeepest - depth);
    bytes_ += out.raw().word;
    if (!out.is_null()) return true;
  }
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
  const nb::object take = nb::cpp_function([&](nb::handle part) {
    Value taken;
    if (nb::isinstance<Packed>(part) && IsDefinition(nb::inst_ptr<Packed>(part)->value)) {
      taken = nb::inst_ptr<Packed>(part)->value;
    } else if (TryPackArray(part, taken)) {
      bytes_ += taken.raw().word;
    } else {
      return false;
    }
    parts.push_back(std::move(taken));
    return true;
  });
  Imported(pickle, "daglane._message_pickler", "pickle_message");
  nb::object pickled = pickle(object, take, /*uses_cache=*/true);
  if (pickled.is_none()) {
    parts.resize(1);
    pickled = pickle(object, take, /*uses_cache=*/false);
  }
  parts[0] = Pack(pickled);
  return WithPythonType(Value::List(parts), PythonType::kPickled);
}

nb::object Unpack(const Value& value) { return Unpacker(value).Unpack(value); }

bool IsSkipped(nb::handle object) { return nb::isinstance<Skipped>(object); }

void BindValues(nb::module_& module) {
  BindArrays(module);
  nb::class_<Skipped>(module, "Skipped", "The result of a task that did not run.")
      .def("__bool__", [](const Skipped& /*self*/) { return false; })
      .def("__repr__", [](const Skipped& /*self*/) { return "daglane.SKIPPED"; })
      .def("__reduce__", [](const Skipped& /*self*/) { return "SKIPPED"; });
  skipped_object = nb::cast(Skipped{Value::Skipped()}).release();
  module.attr("SKIPPED") = skipped_object;
  module.attr("EXHAUSTED") = Skipped{Exhausted()};
  nb::class_<Packed>(module, "Packed")
      .def(
          "__init__",
          [](Packed* self, nb::handle object) { new (self) Packed{Settle(Packer().Pack(object))}; },
          nb::arg("value").none())
      .def_static("definition",
                  [](const nb::bytes& pickle, const nb::bytes& key) {
                    return Packed{MakeDefinition(Packer().Pack(pickle), Packer().Pack(key))};
                  })
      .def("unpack", [](const Packed& self) { return Unpack(Value(self.value)); });
}

}  // namespace daglane::python
