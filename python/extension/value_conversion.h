// Python objects to Values and back.
//
// An object made only of what a Value can hold, and of tuples, becomes just that, so C++ and gRPC
// see the same thing. Any other is pickled whole, with its arrays and the definitions of its
// classes left out of the pickle.
#pragma once

#include <vector>

#include "absl/container/inlined_vector.h"
#include "python/extension/cuda_streams.h"

namespace daglane::python {

// The values that it makes view the objects' arrays, and are valid until it is cleared or
// destroyed. All of this needs the GIL.
class Packer {
 public:
  // Raises if the object cannot be pickled.
  Value Pack(nb::handle object);

  // From now on, tensors that are on a GPU stay there, on the one with this ordinal.
  void KeepOnGpu(int gpu) { gpu_ = gpu; }

  // From now on, long lists take the form in core/value/packed_list.h.
  void PackLongLists() { packs_lists_ = true; }

  // If an object passed to Pack is just this tensor, it becomes that again, and so is sent
  // uncopied.
  void Expect(Value borrowed) { borrowed_.push_back(std::move(borrowed)); }
  void ForgetBorrowed() { borrowed_.clear(); }

  // The size of the payloads so far.
  size_t bytes() const { return bytes_; }

  void Clear() {
    keepers_.clear();
    bytes_ = 0;
  }

 private:
  // False if some part of the object needs pickling.
  bool TryPack(nb::handle object, int depth, Value& out);
  bool TryPackItems(nb::handle items, Value::Kind kind, int depth, Value& out);
  bool TryPackArray(nb::handle object, Value& out);
  Value Pickle(nb::handle object);

  absl::InlinedVector<nb::object, 4> keepers_;
  std::vector<Value> borrowed_;
  size_t bytes_ = 0;
  int gpu_ = kNoGpu;
  bool packs_lists_ = false;
};

// Arrays are writable if nothing but `value` refers to their memory. Raises if unpickling does.
nb::object Unpack(const Value& value);

// Whether it is SKIPPED, or the end of a generator.
bool IsSkipped(nb::handle object);

void BindValues(nb::module_& module);

}  // namespace daglane::python
