// A file is refused, or gives a plan that the verifier accepts.
#include "absl/log/check.h"
#include "core/graph_file/message_loader.h"
#include "scheduler/compile.h"
#include "tests/fuzz/target.h"

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto document =
      daglane::client::Document::Parse("g.yaml", {reinterpret_cast<const char*>(data), size});
  daglane::v1::GraphDef def;
  if (!document.ok() || !LoadMessage(*document, def).ok()) return 0;
  daglane::scheduler::Environment environment;
  for (const char* name : {"n0", "n1"}) {
    daglane::v1::Node& node = *environment.cluster.add_nodes();
    node.set_name(name);
    node.add_gpus("A");
    node.add_gpus("B");
  }
  daglane::scheduler::AddDefaultActor(def);
  const absl::Status status =
      document->Locate(daglane::scheduler::Compile(def, environment).status());
  CHECK(!absl::IsInternal(status)) << status;
  return 0;
}
