// The checks that need no more than one message at a time.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "daglane/v1/cluster.pb.h"
#include "daglane/v1/graph.pb.h"

namespace daglane::scheduler {

// `path` is that of the message being checked.
absl::Status CheckName(std::string_view name, std::string_view path);
absl::Status CheckActor(const v1::ActorDef& actor, std::string_view path);
absl::Status CheckInput(const v1::InputDef& input, std::string_view path);
absl::Status CheckConstant(const v1::ConstantDef& constant, std::string_view path);
bool IsFold(const v1::TaskDef& task);
bool IsCoalesce(const v1::TaskDef& task);
absl::Status CheckTask(const v1::TaskDef& task, std::string_view path);
absl::Status CheckMesh(const v1::MeshDef& mesh, std::string_view path);
absl::Status CheckCluster(const v1::Cluster& cluster);

// The options with their defaults filled in.
absl::StatusOr<v1::GraphOptions> CompleteOptions(v1::GraphOptions options);

}  // namespace daglane::scheduler
