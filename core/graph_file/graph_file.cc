#include "core/graph_file/graph_file.h"

#include "core/base/code_reference.h"
#include "core/base/file.h"
#include "core/base/limits.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/graph_file/message_loader.h"
#include "core/tensor_file/tensor_file.h"

namespace daglane::client {
namespace {

namespace fs = std::filesystem;

std::string Resolved(const fs::path& folder, std::string_view path) {
  std::error_code ignored;
  return fs::absolute(folder / path, ignored).string();
}

void ResolveCode(const fs::path& folder, std::string& code) {
  const CodeReference parts = SplitCodeReference(code);
  if (!parts.file.empty()) code = absl::StrCat(Resolved(folder, parts.file), ":", parts.name);
}

}  // namespace

absl::StatusOr<Document> LoadFile(const std::string& path, google::protobuf::Message& message) {
  const absl::StatusOr<std::string> text = ReadFile(path, kMaxGraphFileBytes);
  if (!text.ok()) return BadGraph(Printable(path), text.status().message(), ".");
  ASSIGN_OR_RETURN(Document document, Document::Parse(path, *text));
  RETURN_IF_ERROR(LoadMessage(document, message));
  return document;
}

absl::StatusOr<GraphSource> GraphSource::Load(const std::string& path) {
  GraphSource source;
  ASSIGN_OR_RETURN(Document document, LoadFile(path, source.def));
  source.document = std::make_shared<const Document>(std::move(document));
  if (source.def.name().empty()) source.def.set_name(ToUtf8(fs::path(path).stem().string()));
  ResolvePaths(fs::path(path).parent_path(), source.def);
  return source;
}

absl::Status GraphSource::Merge(const Value& fragment) {
  v1::GraphDef addition;
  RETURN_IF_ERROR(LoadMessage(Document::FromValue(fragment), addition));
  ResolvePaths({}, addition);
  def.MergeFrom(addition);
  return absl::OkStatus();
}

void ResolvePaths(const fs::path& folder, v1::ActorDef& actor) {
  if (actor.has_cpp()) ResolveCode(folder, *actor.mutable_cpp());
  if (SplitCodeReference(actor.python()).file.ends_with(".py")) {
    ResolveCode(folder, *actor.mutable_python());
  } else if (actor.has_python() && actor.runtime_env().working_dir().empty()) {
    // So that a module beside the graph file can be imported.
    actor.mutable_runtime_env()->set_working_dir(".");
    actor.mutable_runtime_env()->add_sources(".");
  }
  for (int i = 0; i < actor.runtime_env().sources_size(); ++i)
    actor.mutable_runtime_env()->set_sources(i, Resolved(folder, actor.runtime_env().sources(i)));
  if (const std::string& python = actor.runtime_env().py_executable();
      python.find('/') != std::string::npos) {
    actor.mutable_runtime_env()->set_py_executable(Resolved(folder, python));
  }
  if (const std::string& working_dir = actor.runtime_env().working_dir(); !working_dir.empty()) {
    actor.mutable_runtime_env()->set_working_dir(Resolved(folder, working_dir));
  }
}

void ResolvePaths(const fs::path& folder, v1::GraphDef& graph) {
  for (v1::ActorDef& actor : *graph.mutable_actors()) ResolvePaths(folder, actor);
  for (v1::ConstantDef& constant : *graph.mutable_constants()) {
    if (constant.has_file()) constant.set_file(Resolved(folder, constant.file()));
  }
}

absl::StatusOr<absl::flat_hash_map<std::string, ValueType>> InspectConstantFiles(
    const v1::GraphDef& graph, bool skip_missing) {
  absl::flat_hash_map<std::string, ValueType> types;
  for (int i = 0; i < graph.constants_size(); ++i) {
    const v1::ConstantDef& constant = graph.constants(i);
    if (!constant.has_file()) continue;
    absl::StatusOr<ValueType> type = InspectTensorFile(constant.file(), constant.key());
    if (type.ok()) {
      types[constant.name()] = *std::move(type);
    } else if (!skip_missing || !absl::IsNotFound(type.status())) {
      return BadGraph(ItemPath("constants", i) + ".file", "cannot load ", Quote(constant.name()),
                      " from ", type.status().message());
    }
  }
  return types;
}

}  // namespace daglane::client
