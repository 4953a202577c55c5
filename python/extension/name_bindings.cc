#include "python/extension/name_bindings.h"

#include <algorithm>
#include <vector>

namespace daglane::python {
namespace {

// Remembers the objects that some attributes and items are bound to.
class NameBindings {
 public:
  void AddAttribute(nb::object owner, nb::object name) {
    Add(PyObject_GetAttr, std::move(owner), std::move(name));
  }

  // The mapping need not have the key.
  void AddItem(nb::object mapping, nb::object key) {
    const LookUp look_up = PyDict_CheckExact(mapping.ptr()) ? GetFromDict : PyObject_GetItem;
    Add(look_up, std::move(mapping), std::move(key));
  }

  void AddSize(nb::object mapping) {
    const size_t size = nb::len(mapping);
    sizes_.emplace_back(std::move(mapping), size);
  }

  bool AreUnchanged() const {
    auto is_same = [](const Binding& each) { return each.Now().is(each.value); };
    auto has_size = [](const auto& each) { return nb::len(each.first) == each.second; };
    return std::ranges::all_of(bindings_, is_same) && std::ranges::all_of(sizes_, has_size);
  }

 private:
  // Returns a new reference, or null.
  using LookUp = PyObject* (*)(PyObject * owner, PyObject* name);

  struct Binding {
    // Null if the name is unbound.
    nb::object Now() const {
      PyObject* found = look_up(owner.ptr(), name.ptr());
      if (found == nullptr) PyErr_Clear();
      return nb::steal(found);
    }

    LookUp look_up;
    nb::object owner;
    nb::object name;
    nb::object value;
  };

  // It makes no exception for a missing key, as PyObject_GetItem would.
  static PyObject* GetFromDict(PyObject* dict, PyObject* key) {
    return Py_XNewRef(PyDict_GetItemWithError(dict, key));
  }

  void Add(LookUp look_up, nb::object owner, nb::object name) {
    Binding added{look_up, std::move(owner), std::move(name), {}};
    added.value = added.Now();
    bindings_.push_back(std::move(added));
  }

  std::vector<Binding> bindings_;
  std::vector<std::pair<nb::object, size_t>> sizes_;
};

}  // namespace

void BindNameBindings(nb::module_& module) {
  nb::class_<NameBindings>(module, "NameBindings")
      .def(nb::init<>())
      .def("add_attribute", &NameBindings::AddAttribute)
      .def("add_item", &NameBindings::AddItem)
      .def("add_size", &NameBindings::AddSize)
      .def("are_unchanged", &NameBindings::AreUnchanged);
}

}  // namespace daglane::python
