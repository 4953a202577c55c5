// The definition of a Python class or function that a reader cannot import, inside a pickled value.
//
// A pickled value is a list of a pickle and the parts that were left out of it. A definition is one
// such part. It is itself a pickled value: a list of the definition's pickle and a random key. A
// reader that has seen the key before need not unpickle it again, and one that knows nothing of
// keys gets the same result by unpickling it.
#pragma once

#include <daglane/value.h>

#include "core/value/python_type_tag.h"

namespace daglane {

// `pickle` is bytes, or within a channel, null if the reader has it already.
inline Value MakeDefinition(Value pickle, Value key) {
  return WithPythonType(Value::List({std::move(pickle), std::move(key)}), PythonType::kPickled);
}

inline bool IsPickled(const Value& value) {
  return PythonTypeOf(value) == PythonType::kPickled && value.kind() == Value::Kind::kList;
}

// `part` is an item of a pickled value.
inline bool IsDefinition(const Value& part) {
  return IsPickled(part) && part.size() == 2 && part[1].kind() == Value::Kind::kBytes &&
         (part[0].is_null() || part[0].kind() == Value::Kind::kBytes);
}

}  // namespace daglane
