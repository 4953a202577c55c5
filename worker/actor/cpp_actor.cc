#include "worker/actor/cpp_actor.h"

#include <dlfcn.h>

#include <algorithm>
#include <vector>

#include "core/base/code_reference.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/value/error_value.h"
#include "core/value/proto_codec.h"
#include "worker/actor/exception_backtrace.h"
#include "worker/actor/foreign_reducer.h"

namespace daglane::worker {
namespace {

// Completes the error that an actor's library made from an exception.
ErrorInfo WithThrowSite(const Value& error) {
  ErrorInfo info = UnpackError(error);
  DescribeLastThrow(info);
  return info;
}

class CppReducer final : public ForeignReducer {
 public:
  CppReducer(const daglane_reducer_class& type, const Value& params) : type_(type) {
    detail::Checked(type.construct(&params.raw(), &self_));
  }
  CppReducer(const CppReducer&) = delete;
  CppReducer& operator=(const CppReducer&) = delete;
  ~CppReducer() override { type_.destroy(self_); }

 private:
  Value Invoke(uint32_t method, std::span<Value> args) override {
    const Value result =
        Value::Adopt(type_.invoke(self_, method, reinterpret_cast<daglane_value*>(args.data())));
    return IsError(result) ? PackError(WithThrowSite(result)) : result;
  }

  const daglane_reducer_class& type_;
  void* self_ = nullptr;
};

class CppActor final : public Actor {
 public:
  CppActor() = default;
  CppActor(const daglane_actor_class* type, void* self, void* library)
      : type_(type), self_(self), library_(library) {}
  CppActor(const CppActor&) = delete;
  CppActor& operator=(const CppActor&) = delete;

  ~CppActor() override {
    if (type_ != nullptr) type_->destroy(self_);
  }

  absl::StatusOr<Method> FindMethod(std::string_view name, size_t num_positional,
                                    std::span<const Value> keywords) override {
    if (type_ == nullptr)
      return BadArgument("it has no class, so it has no method ", Quote(name), ".");
    const std::span methods(type_->methods, type_->num_methods);
    auto name_of = [](const daglane_method& method) { return std::string_view(method.name); };
    const auto found = std::ranges::find(methods, name, name_of);
    if (found == methods.end()) {
      return BadArgument("DAGLANE_ACTOR(", type_->name, ", ...) lists no method ", Quote(name), ".",
                         Suggest(name, methods, name_of));
    }
    if (num_positional != found->num_positional) {
      return BadArgument(type_->name, "::", name, " takes ",
                         Count(found->num_positional, "argument"), ", not ", num_positional, ".");
    }
    if (!keywords.empty() && found->takes_keywords == 0) {
      return BadArgument(type_->name, "::", name,
                         " takes no keywords. Give it a last parameter of type daglane::Keywords.");
    }
    return [self = self_, invoke = found->invoke](const daglane_call& call) {
      Value result = Value::Adopt(invoke(self, &call));
      if (IsError(result)) [[unlikely]] {
        result = PackError(WithThrowSite(result));
      }
      return result;
    };
  }

  std::vector<ReducerFactory> Reducers() override {
    std::vector<ReducerFactory> factories;
    const auto first = reinterpret_cast<decltype(&daglane_reducer_classes)>(
        library_ != nullptr ? dlsym(library_, "daglane_reducer_classes") : nullptr);
    for (const daglane_reducer_class* type = first ? first() : nullptr; type != nullptr;
         type = type->next)
      factories.push_back({type->name, [type](const Value& params) {
                             return std::make_unique<CppReducer>(*type, params);
                           }});
    return factories;
  }

 private:
  const daglane_actor_class* type_ = nullptr;
  void* self_ = nullptr;
  void* library_ = nullptr;
};

// It is never closed, since a thread that the actor started may be running its code.
void* OpenLibrary(const std::string& path) {
  if (void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
  // A library that was linked by a C compiler expects to find a C++ runtime in the process.
  dlopen(kSystemCppRuntime, RTLD_NOW | RTLD_GLOBAL);
  return dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
}

absl::StatusOr<const daglane_actor_class*> FindClass(void* library, std::string_view path,
                                                     std::string_view name) {
  const auto first =
      reinterpret_cast<decltype(&daglane_actor_classes)>(dlsym(library, "daglane_actor_classes"));
  std::vector<std::string_view> names;
  for (const daglane_actor_class* type = first ? first() : nullptr; type != nullptr;
       type = type->next) {
    if (type->abi_version != DAGLANE_ABI_VERSION) {
      return BadGraph("cpp", Printable(path), " was built for version ", type->abi_version,
                      " of the actor ABI, but this is version ", DAGLANE_ABI_VERSION, ".");
    }
    if (type->name == name) return type;
    names.emplace_back(type->name);
  }
  return BadGraph("cpp", Printable(path), " has no DAGLANE_ACTOR for a class ", Quote(name), ".",
                  Suggest(name, names));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Actor>> LoadCppActor(const internal::Construct& request,
                                                    LazyGpuBackend& gpu) {
  // The constructor and every call can count on it.
  RETURN_IF_ERROR(gpu.Open().status());
  if (request.def().cpp().empty()) return std::make_unique<CppActor>();
  const CodeReference code = SplitCodeReference(request.def().cpp());
  void* library = OpenLibrary(std::string(code.file));
  if (library == nullptr)
    return BadGraph("cpp", "cannot load the library ", Printable(dlerror()), ".");
  ASSIGN_OR_RETURN(const daglane_actor_class* type, FindClass(library, code.file, code.name));
  ASSIGN_OR_RETURN(const Value init, FromProto(request.def().init()));
  void* self = nullptr;
  const Value outcome = Value::Adopt(type->construct(&init.raw(), &self));
  if (!IsError(outcome)) return std::make_unique<CppActor>(type, self, library);
  return ConstructorFailure(request, WithThrowSite(outcome));
}

}  // namespace daglane::worker
