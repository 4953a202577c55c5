// What the end-to-end tests share. Like them, it uses the public API alone.
#pragma once

#include <daglane/client.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <functional>
#include <string>

#include "tests/support/values.h"

namespace daglane::testing {

using Catch::Matchers::ContainsSubstring;

// A client with a private daemon, for the tests that do it no harm.
const Client& SharedClient();

ActorOptions Probe(Value init = {});

// One Probe, called "probe", whose `method` takes every input and gives the output "y".
GraphBuilder OneCall(std::string_view method, int num_inputs = 1, const GraphOptions& options = {});

// A path that no other test uses.
std::string ScratchPath();

// Holds Probe::Gate, or a constructor, until it is opened.
class Gate {
 public:
  const std::string& path() const { return path_; }
  void AwaitVisitor() const;
  void Open() const;

 private:
  std::string path_ = ScratchPath();
};

// What `body` throws, which it must.
ErrorInfo Failure(const std::function<void()>& body);
inline ErrorInfo Failure(const Ref& ref) {
  return Failure([&] { ref.Get(); });
}

// Whether `condition` comes true, given far longer than it should need.
bool Eventually(const std::function<bool()>& condition);

bool IsRunning(int64_t pid);
int ParentOf(int64_t pid);
// How many channels a process has mapped or open.
int CountChannels(int64_t pid);
// Whether that memory of this process belongs to a channel.
bool IsInChannel(const void* memory);

}  // namespace daglane::testing
