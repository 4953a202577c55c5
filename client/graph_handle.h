// A client's hold on a running graph.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "client/session.h"
#include "client/trace/tracer.h"
#include "core/graph_file/graph_file.h"
#include "feeder/feeder.h"

namespace daglane::client {

// How a graph is published.
struct Publication {
  // As in SubmitRequest.
  bool replace = false;
  std::optional<double> drain_seconds;
};

// Thread-safe. Destroying it tears the graph down, unless that is published.
class GraphHandle {
 public:
  // Compiles and starts a graph. If it is the session's own and the daemon is on this node, the
  // handle feeds it through its channels; otherwise the daemon does.
  static absl::StatusOr<std::unique_ptr<GraphHandle>> Compile(std::shared_ptr<Session> session,
                                                              const GraphSource& source,
                                                              std::optional<Publication> publish);

  // The first half of that, for a caller that will not execute the graph.
  static absl::StatusOr<v1::SubmitResponse> Submit(const Session& session,
                                                   const GraphSource& source,
                                                   std::optional<Publication> publish);

  // A published graph.
  static absl::StatusOr<std::unique_ptr<GraphHandle>> Find(std::shared_ptr<Session> session,
                                                           std::string_view name);

  ~GraphHandle();

  const std::string& name() const { return target_.name; }
  uint32_t instance() const { return target_.instance; }
  const v1::Plan& plan() const { return *plan_; }
  Feeder& feeder() const { return *feeder_; }

  // What the graph is doing now.
  absl::StatusOr<v1::DescribeResponse> Describe() const { return session_->rpc().Describe(name()); }

  // Writes a timeline of what the graph does until the tracer is stopped.
  absl::StatusOr<std::unique_ptr<Tracer>> Trace(const std::string& path) const;

  // Results that have arrived stay valid. Tearing down again does nothing.
  absl::Status Teardown(bool kill_actors);

 private:
  GraphHandle(std::shared_ptr<Session> session, std::string name, uint32_t instance, v1::Plan plan,
              bool owned)
      : session_(std::move(session)),
        target_{std::move(name), instance, plan.client_node()},
        plan_(std::make_shared<v1::Plan>(std::move(plan))),
        owned_(owned) {}

  absl::Status Feed(SubmissionOrder::Route route,
                    const google::protobuf::RepeatedPtrField<v1::ActorInfo>& actors);
  void CloseFeeder(std::string_view why);

  std::shared_ptr<Session> session_;
  Target target_;
  std::shared_ptr<const v1::Plan> plan_;
  bool owned_;
  bool is_attached_ = false;
  std::shared_ptr<Feeder> feeder_;
};

}  // namespace daglane::client
