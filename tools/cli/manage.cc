// The commands that make one call to a running daemon.
#include <iostream>
#include <thread>

#include "absl/strings/str_join.h"

#include "client/format/listing_format.h"
#include "client/graph_handle.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/base/text_table.h"
#include "core/value/json_writer.h"
#include "core/value/list_of.h"
#include "scheduler/format/plan_format.h"
#include "scheduler/ir/labels.h"
#include "tools/cli/commands.h"
#include "tools/cli/find_daemons.h"

namespace daglane::cli {
namespace {

using client::DaemonStub;

absl::Status Print(const Flags& flags, const Value& json, std::string_view text) {
  std::cout << (flags.json ? WriteJson(json) + "\n" : text);
  return absl::OkStatus();
}

absl::Status FirstUnreachable(const v1::Cluster& cluster) {
  for (const v1::Node& node : cluster.nodes()) {
    if (!node.why_unreachable().empty()) return absl::UnavailableError(node.why_unreachable());
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::Cluster> AwaitCluster(const Flags& flags) {
  const auto deadline = Clock::now() + std::chrono::duration<double>(flags.wait_seconds);
  while (true) {
    ASSIGN_OR_RETURN(const DaemonStub rpc, DaemonStub::To(flags.address, flags.credentials));
    absl::StatusOr<v1::Cluster> cluster = rpc.GetCluster();
    absl::Status whole = cluster.ok() ? FirstUnreachable(*cluster) : cluster.status();
    if (whole.ok() || flags.wait_seconds == 0) return cluster;
    if (Clock::now() >= deadline) return whole;
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
}

}  // namespace

absl::Status Submit(const Flags& flags) {
  ASSIGN_OR_RETURN(client::GraphSource source, client::GraphSource::Load(flags.target));
  if (!IsUtf8(flags.name)) return BadArgument("--name must be UTF-8.");
  if (!flags.name.empty()) source.def.set_name(flags.name);
  ASSIGN_OR_RETURN(const auto session, client::Session::Open(flags.address, flags.credentials));
  ASSIGN_OR_RETURN(const v1::SubmitResponse response,
                   client::GraphHandle::Submit(
                       *session, source, client::Publication{flags.replace, flags.drain_seconds}));
  std::cerr << scheduler::FormatWarnings(response.plan());
  return Print(flags, Value::Map({{"name", response.name()}, {"version", response.version()}}),
               Printable(response.name()) + "\n");
}

absl::Status Teardown(const Flags& flags) {
  ASSIGN_OR_RETURN(const DaemonStub rpc, DaemonStub::To(flags.address, flags.credentials));
  ASSIGN_OR_RETURN(const v1::DescribeResponse found, rpc.Describe(flags.target));
  return found.has_graph() ? rpc.Teardown(client::Target::Of(found.graph()), flags.kill_actors)
                           : rpc.KillActor(client::Target::Of(found.actor()), /*restart=*/false);
}

absl::Status List(const Flags& flags) {
  ASSIGN_OR_RETURN(const std::vector<FoundDaemon> daemons, FindDaemons(flags));
  for (const FoundDaemon& daemon : daemons) {
    ASSIGN_OR_RETURN(const v1::ListResponse all, daemon.rpc.List());
    for (const std::string& warning : all.warnings())
      std::cerr << "daglane: warning: " << Printable(warning) << '\n';
    RETURN_IF_ERROR(Print(flags, client::ListingToValue(all),
                          absl::StrCat(&daemon == daemons.data() ? "" : "\n", daemon.heading,
                                       client::FormatListing(all))));
  }
  return absl::OkStatus();
}

absl::Status Describe(const Flags& flags) {
  ASSIGN_OR_RETURN(const DaemonStub rpc, FindDaemonWithTarget(flags));
  ASSIGN_OR_RETURN(const v1::DescribeResponse found, rpc.Describe(flags.target));
  return Print(flags, client::DescriptionToValue(found), client::FormatDescription(found));
}

absl::Status Ping(const Flags& flags) {
  ASSIGN_OR_RETURN(const DaemonStub rpc, DaemonStub::To(flags.address, flags.credentials));
  return rpc.Ping(kDefaultPeerTimeout);
}

absl::Status Nodes(const Flags& flags) {
  ASSIGN_OR_RETURN(const v1::Cluster cluster, AwaitCluster(flags));
  std::vector<Row> rows = {{"NODE", "ADDRESS", "LABELS", "GPUS"}};
  for (const v1::Node& node : cluster.nodes()) {
    rows.push_back({node.name(), node.address(),
                    node.labels().empty() ? "-" : scheduler::FormatLabels(node.labels()),
                    !node.why_unreachable().empty() ? "unreachable: " + node.why_unreachable()
                    : node.gpus().empty()           ? "none: " + node.why_no_gpus()
                                                    : absl::StrJoin(node.gpus(), ", ")});
  }
  auto to_value = [](const v1::Node& node) {
    std::vector<Value::Entry> fields = {
        {"name", node.name()}, {"address", node.address()}, {"gpus", ListOf(node.gpus())}};
    if (!node.labels().empty()) {
      std::vector<Value::Entry> labels;
      for (const auto& [key, value] : node.labels()) labels.emplace_back(key, value);
      std::ranges::sort(labels, {}, &Value::Entry::first);
      fields.emplace_back("labels", Value::Map(labels));
    }
    if (!node.why_unreachable().empty()) fields.emplace_back("unreachable", node.why_unreachable());
    return Value::Map(fields);
  };
  return Print(flags, Value::Map({{"nodes", ListOf(cluster.nodes(), to_value)}}),
               FormatTable(rows));
}

}  // namespace daglane::cli
