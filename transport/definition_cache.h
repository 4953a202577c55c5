// Has a channel carry the definition of a Python class or function once, and then only its key. See
// core/value/definition.h.
//
// Both ends keep the latest definitions, by the same rule, so the writer knows which ones the
// reader has. The reader puts them back, so every value that it gives is whole and can be sent
// anywhere.
#pragma once

#include <list>
#include <memory>

#include "absl/functional/function_ref.h"
#include "transport/channel.h"

namespace daglane {

// One end's. The writer's uses only Omit, and the reader's only Restore.
class DefinitionCache {
 public:
  // Calls `write` with the value, less the definitions that the reader has.
  template <class Write>
  absl::Status Omit(Value&& value, const Write& write) {
    return HasDefinition(value) ? WriteOmitting(std::move(value), write) : write(std::move(value));
  }

  // Makes a value that has arrived whole, or an error value.
  void Restore(Value& value) {
    if (HasDefinition(value)) [[unlikely]] {
      value = PutBack(value);
    }
  }

 private:
  static bool HasDefinition(const Value& value) {
    return value.kind() == Value::Kind::kList && ListHasDefinition(value);
  }
  static bool ListHasDefinition(const Value& list);

  absl::Status WriteOmitting(Value value, absl::FunctionRef<absl::Status(Value&&)> write);
  Value PutBack(const Value& sent);
  // Null if there is none with the same key.
  const Value* Find(const Value& definition) const;
  void Keep(std::list<Value> added);

  // The latest is first.
  std::list<Value> kept_;
  size_t bytes_ = 0;
};

std::unique_ptr<ChannelWriter> OmittingDefinitions(std::unique_ptr<ChannelWriter> writer);
std::unique_ptr<ChannelReader> RestoringDefinitions(std::unique_ptr<ChannelReader> reader);

}  // namespace daglane
