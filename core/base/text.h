// The wording of messages.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace daglane {

bool IsUtf8(std::string_view text);

// `text` with each byte that is not part of a UTF-8 character replaced by U+FFFD.
std::string ToUtf8(std::string_view text);

// `text` on one line and safe for a terminal: control characters become escapes.
std::string Printable(std::string_view text);

// A user's name for something, printable, in single quotes, and cut short if it is very long.
std::string Quote(std::string_view name);

// "1 GPU", "2 GPUs".
std::string Count(uint64_t count, std::string_view noun);

// "512 B", "1.5 MiB".
std::string FormatBytes(uint64_t bytes);

// What to add to a message about an unknown name: " Did you mean 'x'?" if a known one is near, else
// a list of the known ones if they are few, else nothing.
std::string Suggest(std::string_view unknown, std::span<const std::string_view> known);

// The same for any range, with a function that gives each item's name.
template <class Range, class NameOf>
std::string Suggest(std::string_view unknown, const Range& items, NameOf name_of) {
  std::vector<std::string_view> known;
  known.reserve(std::size(items));
  for (const auto& item : items) known.emplace_back(name_of(item));
  return Suggest(unknown, known);
}

}  // namespace daglane
