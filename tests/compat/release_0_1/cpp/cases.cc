// Runs one case of the client program: client CASE FOLDER [ARGUMENT...]
#include "cases.h"

#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <thread>

namespace compat {
namespace {

std::vector<std::string> command_line;

// The test that runs this program ends it if the condition never holds.
template <class Condition>
void Await(const Condition& condition) {
  while (!condition()) std::this_thread::sleep_for(std::chrono::milliseconds(2));
}

}  // namespace

std::map<std::string, void (*)()>& Cases() {
  static std::map<std::string, void (*)()> cases;
  return cases;
}

void Require(bool condition, const char* text, const char* file, int line) {
  if (condition) return;
  std::cerr << file << ':' << line << ": this is false: " << text << '\n';
  std::_Exit(1);
}

std::string Beside(std::string_view name) { return command_line.at(2) + "/" + std::string(name); }

std::string Code(std::string_view name) { return Beside("libactors.so:") + std::string(name); }

const std::string& Argument(size_t index) { return command_line.at(3 + index); }

void AwaitFile(const std::string& path) {
  Await([&] { return std::filesystem::exists(path); });
}

void AwaitExit(int64_t pid) {
  Await([&] { return !std::filesystem::exists("/proc/" + std::to_string(pid)); });
}

void Touch(const std::string& path) { std::ofstream(path) << '\n'; }

GraphBuilder OneCall(std::string_view class_name, std::string_view method, std::string name) {
  GraphBuilder builder(std::move(name));
  const GraphActor actor = builder.Actor("a", {.cpp = Code(class_name)});
  builder.Output(actor.Bind(method, {.name = "y"}, builder.Input("x")));
  return builder;
}

// A test runs this to show that a false requirement is noticed.
CASE(FailsOnPurpose) { REQUIRE_ERROR(kInternal, Value(1).AsInt()); }

}  // namespace compat

int main(int argc, char** argv) {
  compat::command_line.assign(argv, argv + argc);
  compat::Cases().at(compat::command_line.at(1))();
  std::cout << "passed\n";
}
