#include "core/ops/reducer_registry.h"

#include <ranges>

#include "core/base/status.h"
#include "core/base/text.h"

namespace daglane {

ReducerRegistry::ReducerRegistry() {
  for (const ReducerFactory& factory : BuiltInReducers())
    factories_[ReducerHash(factory.name)] = factory;
}

absl::Status ReducerRegistry::Add(ReducerFactory factory) {
  const uint64_t hash = ReducerHash(factory.name);
  if (const auto found = factories_.find(hash); found != factories_.end()) {
    return BadArgument("the reducers ", Quote(found->second.name), " and ", Quote(factory.name),
                       " have one hash. Rename one.");
  }
  factories_[hash] = std::move(factory);
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Reducer>> ReducerRegistry::Build(uint64_t hash,
                                                                std::string_view name,
                                                                const Value& params) const try {
  if (const auto found = factories_.find(hash); found != factories_.end())
    return found->second.build(params);
  if (name == kPythonReducer)
    return absl::NotFoundError("only a Python actor can run a Python reducer.");
  return absl::NotFoundError(absl::StrCat(
      "there is no reducer called ", Quote(name), ".",
      Suggest(name, std::views::values(factories_), std::mem_fn(&ReducerFactory::name))));
} catch (const Error& refusal) {
  return BadArgument("cannot build the reducer ", Quote(name), ": ", refusal.what(), ".");
}

}  // namespace daglane
