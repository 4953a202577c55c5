// A Value as JSON text on one line.
#pragma once

#include <daglane/value.h>

#include <limits>
#include <string>

namespace daglane {

// A tensor becomes nested lists, a complex number [real, imaginary], bytes base64, and a float that
// is not finite "NaN", "Infinity" or "-Infinity". An error becomes a map with the key "error".
//
// Past `most_bytes` or so the text is cut short with "...", and is then no longer JSON.
std::string WriteJson(const Value& value, size_t most_bytes = std::numeric_limits<size_t>::max());

}  // namespace daglane
