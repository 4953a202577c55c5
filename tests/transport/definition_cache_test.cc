#include "transport/definition_cache.h"

#include "core/value/definition.h"
#include "tests/support/status.h"
#include "tests/support/values.h"
#include "transport/intra_process/channel.h"

namespace daglane::testing {
namespace {

Value PickleThatUses(std::initializer_list<uint64_t> classes) {
  std::vector<Value> parts = {Value::Bytes("object")};
  for (const uint64_t number : classes) {
    const std::string key = std::to_string(number);
    parts.push_back(MakeDefinition(Value::Bytes("class " + key), Value::Bytes(key)));
  }
  return WithPythonType(Value::List(parts), PythonType::kPickled);
}

TEST_CASE("a channel carries a definition once") {
  IntraProcessChannel channel = MakeIntraProcessChannel(1, 1);
  const auto writer = OmittingDefinitions(std::move(channel.writer));
  for (const bool is_first : {true, false, false}) {
    Must(writer->Write(PickleThatUses({1})));
    CHECK(channel.readers[0]->Read()[1][0].is_null() != is_first);
  }
}

TEST_CASE("the reader gives whole values, however many definitions pass") {
  IntraProcessChannel channel = MakeIntraProcessChannel(1, 1);
  const auto writer = OmittingDefinitions(std::move(channel.writer));
  const auto reader = RestoringDefinitions(std::move(channel.readers[0]));
  Random random(1);
  for (int i = 0; i < 3000; ++i) {
    const Value value = PickleThatUses({random() % 100, random() % 100, random() % 3});
    Must(writer->Write(value));
    REQUIRE(Show(reader->Read()) == Show(value));
  }
}

}  // namespace
}  // namespace daglane::testing
