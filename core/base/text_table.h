// Columns of text for a terminal.
#pragma once

#include <string>
#include <vector>

namespace daglane {

using Row = std::vector<std::string>;

// One line for each row, with the columns aligned and control characters escaped.
std::string FormatTable(const std::vector<Row>& rows, std::string_view indent = "");

}  // namespace daglane
