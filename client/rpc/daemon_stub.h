// The daemon's unary RPCs, as functions that wait for the answer.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <string>
#include <string_view>

#include "client/rpc/connection.h"
#include "core/base/deadline.h"
#include "core/base/text.h"
#include "daglane/v1/service.pb.h"

namespace daglane::client {

// One graph or actor.
struct Target {
  // From its GraphInfo or ActorInfo, or from a request that names it.
  template <class Info>
  static Target Of(const Info& info) {
    return {info.name(), info.instance(), info.node()};
  }

  // A request that names it.
  template <class Request>
  Request In() const {
    Request request;
    request.set_name(ToUtf8(name));
    request.set_instance(instance);
    request.set_node(node);
    return request;
  }

  std::string name;
  // Either may be left out.
  uint32_t instance = 0;
  std::string node;
};

// The error for a graph or an actor that its daemon has yet to restore from its state folder.
inline absl::Status NotRestored(std::string_view noun, std::string_view name,
                                std::string_view holdup) {
  return absl::UnavailableError(absl::StrCat(noun, " ", Quote(name), " has yet to be restored",
                                             holdup.empty() ? "." : ": ", holdup));
}

// Thread-safe. Every call has a time limit, and obeys the thread's CancellationScope.
class DaemonStub {
 public:
  explicit DaemonStub(Connection connection);
  static absl::StatusOr<DaemonStub> To(std::string_view address, const CredentialFiles& files = {});

  const Connection& connection() const { return connection_; }
  const Address& address() const { return connection_.address(); }

  absl::StatusOr<v1::SubmitResponse> Submit(const v1::SubmitRequest& request) const;
  absl::StatusOr<v1::ActorInfo> CreateActor(const v1::CreateActorRequest& request) const;
  absl::StatusOr<v1::ListResponse> List(bool stats = false) const;
  absl::StatusOr<v1::DescribeResponse> Describe(std::string_view name) const;
  absl::StatusOr<v1::GetLogsResponse> GetLogs(const v1::GetLogsRequest& request) const;
  absl::StatusOr<v1::GetStacksResponse> GetStacks(std::string_view actor) const;
  absl::Status CancelCall(const v1::CancelCallRequest& request) const;
  absl::StatusOr<v1::TraceResponse> Trace(const Target& graph, uint32_t version, uint32_t tracer,
                                          bool stop) const;
  absl::StatusOr<v1::Cluster> GetCluster() const;
  absl::Status Ping(std::chrono::milliseconds limit) const;

  // The daemon carries these two out even if the caller stops waiting for them.
  absl::Status Teardown(const Target& graph, bool kill_actors) const;
  absl::Status KillActor(const Target& actor, bool restart) const;

  // Whether the daemon has left a ping unanswered for half a second, as one that is frozen does.
  // It sends a ping unless one is on its way, and does not wait. A wait that nobody could
  // interrupt, such as a destructor's, asks this now and then.
  bool IsUnresponsive() const;

 private:
  bool IsPingOverdue() const;

  Connection connection_;
  // When the ping that is on its way was sent, or kNever.
  std::shared_ptr<std::atomic<Deadline>> ping_sent_;
};

}  // namespace daglane::client
