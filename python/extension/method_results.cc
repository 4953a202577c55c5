#include "python/extension/method_results.h"

namespace daglane::python {
namespace {

constexpr std::string_view kPickling = "cannot pickle the result: ";

bool IsListOrTuple(nb::handle object) {
  return PyTuple_Check(object.ptr()) || PyList_Check(object.ptr());
}

template <class PackItem>
Value PackEach(nb::handle sequence, const PackItem& pack) {
  const nb::tuple items(sequence);
  return Value::Container(Value::Kind::kList, items.size(),
                          [&](size_t i) { return pack(items[i]); });
}

Value PackBatch(nb::handle batch, Packer& packer) {
  if (!IsListOrTuple(batch)) return packer.Pack(batch);
  return PackEach(batch, [&](nb::handle item) {
    if (PyExceptionInstance_Check(item.ptr())) return PackError(Describe(item));
    return CatchPython(kPickling, [&] { return packer.Pack(item); });
  });
}

}  // namespace

Value ResultForm::Pack(nb::handle returned, Packer& packer) const {
  auto pack = [&](nb::handle result) {
    return is_batch ? PackBatch(result, packer) : packer.Pack(result);
  };
  return CatchPython(kPickling, [&] {
    if (num_results == 1) return pack(returned);
    if (IsListOrTuple(returned)) return PackEach(returned, pack);
    if (IsSkipped(returned)) return packer.Pack(returned);
    return PackError({ErrorCode::kTaskFailed,
                      absl::StrCat("num_returns is ", num_results, ", but it returned one ",
                                   nb::inst_name(returned).c_str())});
  });
}

void PendingResult::Set(nb::handle returned, Packer& packer) {
  packer.PackLongLists();
  packer.KeepOnGpu(form_.gpu);
  Value result = form_.Pack(returned, packer);
  promise_.Set(CatchPython("", [&] { return LeavePython(form_.gpu), std::move(result); }));
}

void BindResults(nb::module_& module) {
  nb::class_<PendingResult>(module, "PendingResult")
      .def(
          "set",
          [](PendingResult& self, nb::handle returned) {
            Packer packer;
            self.Set(returned, packer);
          },
          nb::arg().none())
      .def("fail", [](PendingResult& self, nb::handle exception) {
        self.Fail(PackError(Describe(exception)));
      });
}

}  // namespace daglane::python
