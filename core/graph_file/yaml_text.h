// What is done to a file's text before and after the YAML parser sees it.
#pragma once

#include <string>
#include <string_view>

namespace daglane::client {

// Undoes what editors add to a file, and rewrites the parts of JSON that are not valid YAML.
std::string NormaliseYaml(std::string_view text);

// A sentence on what pasting or an editor may have left at or just before a line, which counts from
// 0, since the parser's own words do not help with that. It starts with a space, or is empty.
std::string_view LikelyCause(std::string_view text, size_t line_number);

}  // namespace daglane::client
