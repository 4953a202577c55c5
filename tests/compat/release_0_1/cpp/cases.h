// The client program is a set of named cases. This declares them, and what they share.
#pragma once

#include <daglane/client.h>

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace compat {

using daglane::Client;
using daglane::DType;
using daglane::ErrorCode;
using daglane::Graph;
using daglane::GraphActor;
using daglane::GraphBuilder;
using daglane::Ref;
using daglane::Symbol;
using daglane::Tensor;
using daglane::Value;

using Doubles = std::vector<double>;

std::map<std::string, void (*)()>& Cases();

// Ends the program with the status 1 unless the condition holds.
void Require(bool condition, const char* text, const char* file, int line);

// Returns the path of a file in the folder that has the graph files and the library of actors.
std::string Beside(std::string_view name);

// Returns "LIBRARY:CLASS" for a class in actors.cc.
std::string Code(std::string_view name);

// Returns an argument that the test gave the program, counting from the one after the folder.
const std::string& Argument(size_t index);

void AwaitFile(const std::string& path);
void AwaitExit(int64_t pid);
void Touch(const std::string& path);

// Returns a graph that passes its input x to one method of one actor, for the output y.
GraphBuilder OneCall(std::string_view class_name, std::string_view method, std::string name = "");

template <class T = double>
std::vector<T> Elements(const Value& value) {
  const Tensor tensor = value.AsTensor();
  return {tensor.data<T>().begin(), tensor.data<T>().end()};
}

// Returns what `body` throws, or an ErrorInfo with the code 0 if it throws nothing.
template <class Body>
daglane::ErrorInfo ErrorOf(const Body& body) {
  try {
    body();
  } catch (const daglane::Error& error) {
    return error.info();
  }
  return {.code = ErrorCode{}};
}

}  // namespace compat

// The Python tests find the cases by looking for this macro at the start of a line.
#define CASE(name)                                                               \
  static void name();                                                            \
  static const bool has_##name = ::compat::Cases().emplace(#name, &name).second; \
  static void name()

#define REQUIRE(...) ::compat::Require((__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)

#define REQUIRE_ERROR(wanted, ...) \
  REQUIRE(::compat::ErrorOf([&] { __VA_ARGS__; }).code == ::daglane::ErrorCode::wanted)
