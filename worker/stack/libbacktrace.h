// The functions of libbacktrace and of its demangler that the worker uses.
//
// GCC ships both in libstdc++exp.a, for std::stacktrace, under these names and with no header.
// std::stacktrace itself will not do: it calls malloc, which a process that has crashed may be
// inside, and it leaves out the callers of a function that was inlined.
#pragma once

#include <cstddef>
#include <cstdint>

namespace daglane::worker::libbacktrace {

struct State;
using OnError = void (*)(void* data, const char* message, int error);
// `file` and `function` are null where they are not known.
using OnLine = int (*)(void* data, uintptr_t address, const char* file, int line,
                       const char* function);
using OnSymbol = void (*)(void* data, uintptr_t address, const char* name, uintptr_t start,
                          uintptr_t size);
using OnText = void (*)(const char* text, size_t size, void* data);

State* CreateState(const char* program, int is_threaded, OnError on_error,
                   void* data) asm("__glibcxx_backtrace_create_state");
// Calls `on_line` for each function that was inlined at the address, innermost first, and then for
// the one that holds them.
int FindLines(State* state, uintptr_t address, OnLine on_line, OnError on_error,
              void* data) asm("__glibcxx_backtrace_pcinfo");
int FindSymbol(State* state, uintptr_t address, OnSymbol on_symbol, OnError on_error,
               void* data) asm("__glibcxx_backtrace_syminfo");
// Returns 0 if the name is not a mangled one. With no options, it leaves out the parameters.
int Demangle(const char* name, int options, OnText on_text,
             void* data) asm("__glibcxx_cplus_demangle_v3_callback");

}  // namespace daglane::worker::libbacktrace
