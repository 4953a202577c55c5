// The libraries' headers, and those that most tests add to them.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <fstream>
#include <future>
#include <random>

#include "tools/bazel/precompiled/libraries.h"
