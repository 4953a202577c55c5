#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "core/base/code_reference.h"
#include "core/base/status.h"
#include "core/graph_file/message_loader.h"
#include "core/value/proto_codec.h"
#include "tests/support/status.h"
#include "tests/support/values.h"

namespace daglane::testing {
namespace {

absl::StatusOr<v1::GraphDef> Load(std::string_view text) {
  ASSIGN_OR_RETURN(const client::Document document, client::Document::Parse("g.yaml", text));
  v1::GraphDef def;
  RETURN_IF_ERROR(LoadMessage(document, def));
  return def;
}

std::string Loaded(std::string_view text) { return Must(Load(text)).SerializeAsString(); }

Value Constant(std::string_view text) {
  const v1::GraphDef def = Must(Load(absl::StrCat("constants: [{name: c, value: ", text, "}]")));
  REQUIRE(def.constants(0).has_value());
  return Must(FromProto(def.constants(0).value()));
}

constexpr std::string_view kPlain = R"(name: "é😀"
actors:
  - {name: a, num_gpus: 0.5, node: n}
  - {name: b, num_gpus: 0.5, node: m}
inputs:
  - name: x
    dtype: float32
    with_tensor_transport: {transport: nccl}
)";

TEST_CASE("a graph means the same however its file is written") {
  const std::string expected = Loaded(kPlain);
  CHECK(Loaded(absl::StrCat("\xEF\xBB\xBF", kPlain)) == expected);
  CHECK(Loaded(absl::StrReplaceAll(kPlain, {{"\n", "\r\n"}})) == expected);
  CHECK(Loaded(absl::StrReplaceAll(kPlain, {{"\n", "\r"}})) == expected);
  CHECK(Loaded(absl::StrCat("# A comment\n---\n",
                            absl::StrReplaceAll(kPlain, {{"\n", "  # another\n\n"}}), "...\n")) ==
        expected);
  CHECK(Loaded(absl::StrReplaceAll(
            kPlain, {{"float32", "FLOAT32"}, {"nccl", "TRANSPORT_ACCELERATOR"}})) == expected);
  CHECK(Loaded(absl::StrReplaceAll(
            kPlain, {{"{transport: nccl}", "NCCL"}, {"num_gpus", "numGpus"}})) == expected);
  CHECK(Loaded(absl::StrReplaceAll(
            kPlain, {{"{name: a,", "&first {name: a,"},
                     {"{name: b, num_gpus: 0.5,", "{<<: *first, name: b,"}})) == expected);
  CHECK(Loaded("{\n\t\"name\":\"\\u00e9\\ud83d\\ude00\",\n\t\"actors\": "
               "[{\"name\":\"a\",\"num_gpus\":5e-1,\"node\":\"n\"},\n"
               "\t\t{\"name\": \"b\", \"num_gpus\": 0.5, \"node\": \"m\", \"cpp\": null}],\n"
               "\t\"inputs\": [{\"name\": \"x\", \"dtype\": \"float32\", "
               "\"with_tensor_transport\": {\"transport\": \"nccl\"}}]\n}") == expected);
}

TEST_CASE("a name stays a name") {
  for (const std::string name :
       {"y", "no", "on", "true", "1e3", "007", "0x1F", "1.50", ".nan", "null", "NULL", "名前"}) {
    const v1::GraphDef def = Must(Load(absl::StrCat("tasks: [{name: ", name, ", kwargs: {", name,
                                                    ": ", name, "}}]\noutputs: [", name, "]")));
    CHECK(def.tasks(0).name() == name);
    CHECK(def.tasks(0).kwargs().at(name) == name);
    CHECK(def.outputs(0) == name);
  }
}

TEST_CASE("values are written plainly") {
  CHECK(Show(Constant("[2, 2.0, -0x10, 1e3, 010, .inf, true, null, '2', no, !!str 3, 1.2.3, "
                      "-9223372036854775808]")) ==
        Show(Value::List({2,
                          2.0,
                          -16,
                          1000.0,
                          10,
                          std::numeric_limits<double>::infinity(),
                          true,
                          {},
                          "2",
                          "no",
                          "3",
                          "1.2.3",
                          std::numeric_limits<int64_t>::min()})));
  CHECK(Show(Constant("{z: 1, 5: !!binary aGk=}")) ==
        Show(Value::Map({{"z", 1}, {"5", Value::Bytes("hi")}})));
  CHECK(Constant("null").is_null());
  CHECK(Show(Constant(std::string(64, '[') + "null" + std::string(64, ']'))) == Show(Nested(64)));
}

TEST_CASE("an empty shape is a scalar's, and no shape is any") {
  const v1::GraphDef def = Must(Load("inputs: [{name: a, shape: []}, {name: b}]"));
  CHECK(def.inputs(0).has_shape());
  CHECK_FALSE(def.inputs(1).has_shape());
}

TEST_CASE("a malformed file is reported with its line and column") {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "g.yaml:1:1: the file is empty."},
      {"- 1", "g.yaml:1:1: expected a map, but found a list."},
      {"name: g\nactros: []",
       "g.yaml:2:1: there is no field 'actros' here. Did you mean 'actors'?"},
      {"name: a\nname: b", "g.yaml:2:1: 'name' appears twice."},
      {"name: a\n---\nname: b", "g.yaml:3:1: the file should end before this"},
      {"name: [a", "while parsing a flow sequence from line 1"},
      {"name: a\x01", "g.yaml:1:8: this control character"},
      {"outputs:\n\t- y", "indented with spaces, not tabs"},
      {"```yaml\nname: g", "Remove the Markdown fence"},
      {"name: *missing", "g.yaml:1:7: there is no anchor 'missing'"},
      {"name: !python/object x", "g.yaml:1:7: the tag '!python/object' is not supported"},
      {"name: caf\xE9", "g.yaml:1:10: this text is not UTF-8."},
      {"outputs: y", "g.yaml:1:10: expected a list for 'outputs', but found 'y'."},
      {"outputs: [[y]]", "g.yaml:1:11: expected text for 'outputs', but found a list."},
      {"outputs: &loop [*loop]", "g.yaml:1:17: this alias refers to something that contains it."},
      {"inputs: [{dtype: flaot32}]",
       "g.yaml:1:18: there is no dtype 'flaot32'. Did you mean 'float32'?"},
      {"inputs: [{shape: [1.5]}]",
       "g.yaml:1:19: expected an integer for 'shape', but found '1.5'."},
      {"actors: [{num_gpus: '0,5'}]",
       "g.yaml:1:21: expected a number for 'num_gpus', but found '0,5'."},
      {"actors: [{num_gpus: 1, numGpus: 2}]",
       "g.yaml:1:24: 'numGpus' cannot be given together with 'num_gpus'."},
      {"tasks: [{op: add, method: M}]",
       "g.yaml:1:19: 'method' cannot be given together with 'op'."},
      {"options: {max_inflight: 99999999999}", "g.yaml:1:25: expected a smaller integer"},
      {"constants: [{value: 9223372036854775808}]",
       "g.yaml:1:21: 9223372036854775808 does not fit in a 64-bit integer."},
      {"constants: [{value: " + std::string(65, '[') + std::string(65, ']') + "}]",
       "nest at most 64 deep"},
      {"name: " + std::string(100'000, '['), "g.yaml:1:"}};
  for (const auto& [text, message] : cases)
    CHECK_THAT(Complaint(Load(text)), ContainsSubstring(message));
}

TEST_CASE("aliases that multiply are refused before they are expanded") {
  std::string text = "constants:\n- {name: c0, value: &a0 [x, x, x, x, x, x, x, x, x]}\n";
  for (int i = 1; i < 20; ++i) {
    absl::StrAppend(&text, "- {name: c", i, ", value: &a", i, " [");
    for (int copy = 0; copy < 9; ++copy) absl::StrAppend(&text, "*a", i - 1, ", ");
    text += "]}\n";
  }
  CHECK_THAT(Complaint(Load(text)), ContainsSubstring("aliases expand this file beyond reason"));
}

TEST_CASE("a library's path may hold a colon, and its class a namespace") {
  constexpr CodeReference kParts = SplitCodeReference("/a:b/lib.so:outer::inner::Class");
  CHECK(kParts.file == "/a:b/lib.so");
  CHECK(kParts.name == "outer::inner::Class");
  CHECK(SplitCodeReference("a::b").file.empty());
}

}  // namespace
}  // namespace daglane::testing
