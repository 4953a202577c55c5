// The "FILE:CLASS" with which a graph names an actor's code.
#pragma once

#include <string_view>

namespace daglane {

struct CodeReference {
  std::string_view file;
  std::string_view name;
};

// Splits at the last colon that is not half of "::", so that a folder's name may hold a colon and a
// class may be in a namespace. With no such colon, both parts are empty.
constexpr CodeReference SplitCodeReference(std::string_view code) {
  for (size_t at = code.size(); at-- > 0;) {
    if (code[at] != ':') continue;
    if (at == 0 || code[at - 1] != ':') return {code.substr(0, at), code.substr(at + 1)};
    --at;
  }
  return {};
}

}  // namespace daglane
