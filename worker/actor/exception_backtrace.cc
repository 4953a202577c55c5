#include "worker/actor/exception_backtrace.h"

#include <cxxabi.h>
#include <daglane/abi.h>
#include <dlfcn.h>
#include <execinfo.h>

#include <array>
#include <cstdlib>
#include <memory>
#include <span>
#include <typeinfo>

#include "absl/debugging/symbolize.h"
#include "absl/strings/str_format.h"

namespace daglane::worker {
namespace {

struct ThrowSite {
  const std::type_info* type = nullptr;
  std::array<void*, 48> frames{};
  size_t depth = 0;
};

thread_local ThrowSite last_throw;

std::string Demangle(const std::string& name) {
  const std::unique_ptr<char, decltype(&std::free)> readable(
      abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), std::free);
  return readable ? readable.get() : name;
}

// One line for each frame, from the throw out to where the worker called the actor. The offsets
// suit addr2line.
std::string FormatFrames(std::span<void* const> frames) {
  Dl_info worker{};
  dladdr(reinterpret_cast<void*>(&FormatFrames), &worker);
  std::string text;
  for (void* frame : frames) {
    // A frame's address is that of the instruction after its call.
    const char* call = static_cast<const char*>(frame) - 1;
    Dl_info object{};
    if (dladdr(call, &object) == 0) continue;
    if (object.dli_fbase == worker.dli_fbase) {
      if (text.empty()) continue;
      break;
    }
    std::array<char, 256> function{};
    const bool named = absl::Symbolize(call, function.data(), function.size());
    const std::string_view path = object.dli_fname;
    absl::StrAppendFormat(&text, "  %s in %s+%#x\n", named ? function.data() : "?",
                          path.substr(path.rfind('/') + 1),
                          call - static_cast<const char*>(object.dli_fbase));
  }
  return text;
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
    error.traceback = FormatFrames(std::span(site.frames).first(site.depth));
  }
  error.type = Demangle(error.type);
}

}  // namespace daglane::worker

// The build renames this to __cxa_throw; see //:libexec/daglane-worker.
extern "C" DAGLANE_EXPORT void daglane_intercept_throw(void* exception, std::type_info* type,
                                                       void (*destroy)(void*)) {
  auto& site = daglane::worker::last_throw;
  site.type = type;
  site.depth = backtrace(site.frames.data(), static_cast<int>(site.frames.size()));
  reinterpret_cast<decltype(&daglane_intercept_throw)>(
      daglane::worker::RuntimeThrowFor(__builtin_return_address(0)))(exception, type, destroy);
}
