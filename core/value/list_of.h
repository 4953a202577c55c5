// Building the lists of a JSON report.
#pragma once

#include <daglane/value.h>

#include <functional>
#include <vector>

namespace daglane {

// A list of `convert(item)` for each item.
template <class Items, class Convert = std::identity>
Value ListOf(Items&& items, Convert convert = {}) {
  std::vector<Value> values;
  for (const auto& item : std::forward<Items>(items)) values.emplace_back(convert(item));
  return Value::List(values);
}

}  // namespace daglane
