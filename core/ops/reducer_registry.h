// Finds a reducer's factory by its hash.
#pragma once

#include <daglane/reducer.h>

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace daglane {

struct ReducerFactory {
  std::string name;
  // It throws an Error to refuse the parameters.
  std::function<std::unique_ptr<Reducer>(const Value& params)> build;
};

// Defined in built_in_reducers.cc.
std::vector<ReducerFactory> BuiltInReducers();

// Only Python workers have it. Its parameters are a pickle.
inline constexpr std::string_view kPythonReducer = "python";

// It starts with the built-in ones.
class ReducerRegistry {
 public:
  ReducerRegistry();

  // Refuses a second factory with one hash.
  absl::Status Add(ReducerFactory factory);

  // Fails with kNotFound if there is no such factory. `name` is for messages.
  absl::StatusOr<std::unique_ptr<Reducer>> Build(uint64_t hash, std::string_view name,
                                                 const Value& params) const;

 private:
  std::map<uint64_t, ReducerFactory> factories_;
};

}  // namespace daglane
