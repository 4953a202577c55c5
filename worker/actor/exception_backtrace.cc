#include "worker/actor/exception_backtrace.h"

#include <cxxabi.h>
#include <daglane/abi.h>
#include <dlfcn.h>

#include <array>
#include <cstdlib>
#include <memory>
#include <typeinfo>
#include <vector>

#include "absl/strings/str_join.h"
#include "worker/stack/native_stack.h"

namespace daglane::worker {
namespace {

struct ThrowSite {
  const std::type_info* type = nullptr;
  NativeStack stack;
};

thread_local ThrowSite last_throw;

std::string Demangle(const std::string& name) {
  const std::unique_ptr<char, decltype(&std::free)> readable(
      abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), std::free);
  return readable ? readable.get() : name;
}

// One line for each frame, from the innermost that the actor's author wrote to the outermost.
std::string FormatFrames(const NativeStack& stack) {
  std::vector<std::string> lines;
  // The range of the lines that are the author's.
  size_t first = 0;
  size_t end = 0;
  bool has_reached_worker = false;
  stack.ForEachFrame([&](const NativeFrame& frame) {
    has_reached_worker |= frame.is_in_worker && !lines.empty();
    if (frame.is_in_worker || has_reached_worker) return;
    frame.Print([&line = lines.emplace_back()](std::string_view text) { line += text; });
    if (frame.IsFromHeaders()) return;
    if (end == 0) first = lines.size() - 1;
    end = lines.size();
  });
  // Without debug information, a method that was inlined has no frame of its own.
  if (end == 0) end = lines.size();
  return absl::StrJoin(lines.begin() + first, lines.begin() + end, "");
}

// The __cxa_throw that the code at `caller` would call if the worker did not export one.
void* FindRuntimeThrow(const void* caller) {
  constexpr const char* kName = "__cxa_throw";
  if (void* global = dlsym(RTLD_NEXT, kName)) return global;
  Dl_info object{};
  dladdr(static_cast<const char*>(caller) - 1, &object);
  // A caller that does not name its runtime is using the one that another library loaded.
  for (const char* name : {object.dli_fname, kSystemCppRuntime}) {
    void* library = name != nullptr ? dlopen(name, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
    if (library == nullptr) continue;
    void* found = dlsym(library, kName);
    dlclose(library);
    if (found != nullptr) return found;
  }
  std::abort();
}

// The search takes the loader's lock, so each thread remembers the places that have thrown.
void* RuntimeThrowFor(const void* caller) {
  thread_local std::array<std::pair<const void*, void*>, 31> recent{};
  auto& [place, function] = recent[reinterpret_cast<uintptr_t>(caller) % recent.size()];
  if (place != caller) function = FindRuntimeThrow(caller);
  place = caller;
  return function;
}

}  // namespace

void DescribeLastThrow(ErrorInfo& error) {
  const ThrowSite site = std::exchange(last_throw, {});
  // A destructor may have thrown and caught something else meanwhile.
  if (site.type != nullptr && (error.type.empty() || error.type == site.type->name())) {
    error.type = site.type->name();
    error.traceback = FormatFrames(site.stack);
  }
  error.type = Demangle(error.type);
}

}  // namespace daglane::worker

// The build renames this to __cxa_throw; see //:libexec/daglane-worker.
extern "C" DAGLANE_EXPORT void daglane_intercept_throw(void* exception, std::type_info* type,
                                                       void (*destroy)(void*)) {
  auto& site = daglane::worker::last_throw;
  site.type = type;
  site.stack = daglane::worker::NativeStack::Capture();
  reinterpret_cast<decltype(&daglane_intercept_throw)>(
      daglane::worker::RuntimeThrowFor(__builtin_return_address(0)))(exception, type, destroy);
}
