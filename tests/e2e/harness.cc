#include "tests/e2e/harness.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>

namespace daglane::testing {
namespace {

namespace fs = std::filesystem;

// The state and the parent, which follow the name in /proc/PID/stat.
std::pair<char, int> StateOf(int64_t pid) {
  std::string line;
  std::getline(std::ifstream("/proc/" + std::to_string(pid) + "/stat"), line);
  std::pair<char, int> state = {'X', 0};
  if (!line.empty())
    std::istringstream(line.substr(line.rfind(')') + 1)) >> state.first >> state.second;
  return state;
}

}  // namespace

const Client& SharedClient() {
  static const Client kClient = Client::Start();
  return kClient;
}

ActorOptions Probe(Value init) {
  return {.cpp = "tests/support/libprobe.so:Probe", .init = std::move(init)};
}

GraphBuilder OneCall(std::string_view method, int num_inputs, const GraphOptions& options) {
  GraphBuilder builder("g");
  builder.SetOptions(options);
  const GraphActor probe = builder.Actor("probe", Probe());
  const TaskOptions named{.name = "y"};
  if (num_inputs == 0) {
    builder.Output(probe.Bind(method, named));
  } else if (const Symbol a = builder.Input("a"); num_inputs == 1) {
    builder.Output(probe.Bind(method, named, a));
  } else {
    builder.Output(probe.Bind(method, named, a, builder.Input("b")));
  }
  return builder;
}

std::string ScratchPath() {
  static int count = 0;
  const char* folder = std::getenv("TEST_TMPDIR");
  return (folder != nullptr ? folder : fs::temp_directory_path()) /
         ("scratch-" + std::to_string(getpid()) + "-" + std::to_string(++count));
}

void Gate::AwaitVisitor() const {
  REQUIRE(Eventually([this] { return fs::exists(path_ + ".waiting"); }));
}

void Gate::Open() const { std::ofstream(path_).flush(); }

ErrorInfo Failure(const std::function<void()>& body) {
  try {
    body();
  } catch (const Error& error) {
    return error.info();
  }
  FAIL("nothing was thrown");
  return {};
}

bool Eventually(const std::function<bool()>& condition) {
  for (int tries = 0; tries < 15'000; ++tries) {
    if (condition()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return false;
}

bool IsRunning(int64_t pid) {
  return std::string_view("ZX").find(StateOf(pid).first) == std::string_view::npos;
}

int ParentOf(int64_t pid) { return StateOf(pid).second; }

bool IsInChannel(const void* memory) {
  const auto address = reinterpret_cast<uintptr_t>(memory);
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    size_t dash = 0;
    const uintptr_t start = std::stoull(line, &dash, 16);
    if (start <= address && address < std::stoull(line.substr(dash + 1), nullptr, 16))
      return line.find("daglane-channel") != std::string::npos;
  }
  return false;
}

int CountChannels(int64_t pid) {
  const fs::path process = "/proc/" + std::to_string(pid);
  auto is_channel = [](const std::string& text) {
    return text.find("daglane-channel") != std::string::npos ? 1 : 0;
  };
  int count = 0;
  std::ifstream maps(process / "maps");
  for (std::string line; std::getline(maps, line);) count += is_channel(line);
  std::error_code ignored;
  for (const fs::path& fd : fs::directory_iterator(process / "fd"))
    count += is_channel(fs::read_symlink(fd, ignored));
  return count;
}

}  // namespace daglane::testing
