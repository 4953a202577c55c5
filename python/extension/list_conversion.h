// Long Python lists, tuples and dicts to their packed form and back; see core/value/packed_list.h.
#pragma once

#include "python/extension/interpreter.h"

namespace daglane::python {

// Null if the container holds anything but None, bools, 64-bit integers, floats, strings, bytes
// and more such containers, or if it nests deeper than `levels`.
Value PackList(nb::handle container, int levels);

nb::object UnpackPackedList(const Value& packed);

}  // namespace daglane::python
