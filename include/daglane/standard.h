// Stops a compiler that is set to a standard before C++20, with one message.
#pragma once

// After #error, the compiler would go on to report hundreds more. A missing file stops it.
#if __cplusplus <= 201703L
#include "Daglane needs C++20. Compile with -std=c++20"
#endif
