#include "worker/stack/native_stack.h"

#include <link.h>
#include <unwind.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <charconv>
#include <span>

#include "absl/strings/match.h"
#include "worker/stack/libbacktrace.h"

namespace daglane::worker {
namespace {

struct LoadedObject {
  std::string_view name;
  uintptr_t load_bias = 0;
  // It is null if no object holds the address.
  const void* identity = nullptr;
  // How many objects the process has loaded so far.
  uint64_t num_loads = 0;
};

// dladdr would wait for as long as another thread is inside dlopen.
LoadedObject FindObject(uintptr_t address) {
  using Search = std::pair<uintptr_t, LoadedObject>;
  Search search(address, {});
  auto check = [](dl_phdr_info* object, size_t /*size*/, void* data) {
    auto& [wanted, found] = *static_cast<Search*>(data);
    found.num_loads = object->dlpi_adds;
    for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
      if (segment.p_type != PT_LOAD ||
          wanted - object->dlpi_addr - segment.p_vaddr >= segment.p_memsz)
        continue;
      const std::string_view path =
          *object->dlpi_name != '\0' ? object->dlpi_name : program_invocation_short_name;
      found = {path.substr(path.rfind('/') + 1), object->dlpi_addr, object->dlpi_phdr,
               found.num_loads};
      return 1;
    }
    return 0;
  };
  dl_iterate_phdr(check, &search);
  return search.second;
}

// A frame that cannot be named is shown by its offset.
void IgnoreError(void* /*data*/, const char* /*message*/, int /*error*/) {}

// A state knows only the objects that were loaded when it was first used, and cannot be freed.
libbacktrace::State* StateAfter(uint64_t num_loads) {
  static std::atomic<libbacktrace::State*> state;
  static std::atomic<uint64_t> loads_of_state;
  if (loads_of_state != num_loads) {
    state = libbacktrace::CreateState(nullptr, /*is_threaded=*/1, IgnoreError, nullptr);
    loads_of_state = num_loads;
  }
  return state;
}

// A function's readable name. One that does not fit is cut short.
class DemangledName {
 public:
  explicit DemangledName(const char* name) {
    if (name == nullptr || libbacktrace::Demangle(name, 0, Append, this) != 0) return;
    size_ = 0;
    Append(name, std::string_view(name).size(), this);
  }

  std::string_view view() const { return {text_.data(), size_}; }

 private:
  static void Append(const char* text, size_t size, void* data) {
    auto& self = *static_cast<DemangledName*>(data);
    self.size_ += std::string_view(text, size)
                      .copy(self.text_.data() + self.size_, self.text_.size() - self.size_);
  }

  std::array<char, 200> text_{};
  size_t size_ = 0;
};

// Visits the frames at one address, of which there are several if functions were inlined there.
class AddressVisit {
 public:
  AddressVisit(NativeFrame frame, absl::FunctionRef<void(const NativeFrame&)> visit)
      : frame_(frame), visit_(visit) {}

  void Run(libbacktrace::State* state, uintptr_t address) {
    if (state != nullptr) {
      libbacktrace::FindSymbol(state, address, OnSymbol, IgnoreError, this);
      libbacktrace::FindLines(state, address, OnLine, IgnoreError, this);
    }
    if (!has_visited_) OnLine(this, address, nullptr, 0, nullptr);
  }

 private:
  static void OnSymbol(void* data, uintptr_t /*address*/, const char* name, uintptr_t /*start*/,
                       uintptr_t /*size*/) {
    static_cast<AddressVisit*>(data)->symbol_ = name;
  }

  static int OnLine(void* data, uintptr_t /*address*/, const char* file, int line,
                    const char* function) {
    auto& self = *static_cast<AddressVisit*>(data);
    const DemangledName name(function != nullptr ? function : self.symbol_);
    NativeFrame frame = self.frame_;
    frame.function = name.view();
    frame.file = file != nullptr ? file : "";
    frame.line = line;
    self.visit_(frame);
    self.has_visited_ = true;
    return 0;
  }

  const NativeFrame frame_;
  const absl::FunctionRef<void(const NativeFrame&)> visit_;
  const char* symbol_ = nullptr;
  bool has_visited_ = false;
};

}  // namespace

void NativeFrame::Print(absl::FunctionRef<void(std::string_view)> write) const {
  const bool has_line = !file.empty();
  std::array<char, 20> digits{};
  const std::string_view number(
      digits.begin(),
      std::to_chars(digits.begin(), digits.end(), has_line ? line : offset, has_line ? 10 : 16)
          .ptr);
  for (const std::string_view part : std::initializer_list<std::string_view>{
           "  ", function.empty() ? "?" : function, has_line ? " at " : " in ",
           has_line ? file : object, has_line ? ":" : "+0x", number, "\n"})
    write(part);
}

bool NativeFrame::IsFromHeaders() const {
  if (object.starts_with("libstdc++.so")) return true;
  if (!file.empty())
    return absl::StrContains(file, "/c++/") ||
           (file.ends_with(".h") && file.substr(0, file.rfind('/')).ends_with("/daglane"));
  return std::ranges::any_of(
      std::array{"std::", "daglane::detail::", "daglane::Value::", "daglane::Tensor::"},
      [this](const char* scope) { return function.starts_with(scope); });
}

NativeStack NativeStack::Capture() {
  NativeStack stack;
  auto add = [](_Unwind_Context* context, void* data) {
    auto& self = *static_cast<NativeStack*>(data);
    int was_interrupted = 0;
    const uintptr_t address = _Unwind_GetIPInfo(context, &was_interrupted);
    if (was_interrupted != 0) self.depth_ = 0;
    // Any other frame's address is that of the instruction after its call.
    if (address != 0) self.addresses_[self.depth_++] = address - (was_interrupted != 0 ? 0 : 1);
    return self.depth_ < self.addresses_.size() ? _URC_NO_REASON : _URC_END_OF_STACK;
  };
  _Unwind_Backtrace(add, &stack);
  return stack;
}

void NativeStack::ForEachFrame(absl::FunctionRef<void(const NativeFrame&)> visit) const {
  const LoadedObject worker = FindObject(reinterpret_cast<uintptr_t>(&IgnoreError));
  libbacktrace::State* state = StateAfter(worker.num_loads);
  for (const uintptr_t address : std::span(addresses_).first(depth_)) {
    const LoadedObject object = FindObject(address);
    AddressVisit({.object = object.name,
                  .offset = address - object.load_bias,
                  .is_in_worker = object.identity == worker.identity},
                 visit)
        .Run(state, address);
  }
}

}  // namespace daglane::worker
