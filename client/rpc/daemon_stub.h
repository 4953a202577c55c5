// The daemon's RPCs as plain calls. With its Connection, the only part of the client that sees
// gRPC.
#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <string_view>

#include "client/rpc/connection.h"
#include "core/base/cancellation.h"
#include "daglane/v1/service.pb.h"

namespace daglane::client {

// One thread may write while another reads. Destroying it cancels it.
template <class Request, class Response>
class Stream {
 public:
  virtual ~Stream() = default;

  // Both are false once the stream has ended.
  virtual bool Write(const Request& request) = 0;
  virtual bool Read(Response* response) = 0;
  // Tells the daemon that nothing more will be written.
  virtual void End() = 0;
  // From any thread.
  virtual void Cancel() = 0;
  // Why it ended, which is never OK. For the reading thread, when it has stopped reading.
  virtual absl::Status Finish() = 0;
};

using ExecuteStream = Stream<v1::ExecuteRequest, v1::ExecuteResponse>;
using SessionStream = Stream<v1::OpenSessionRequest, v1::OpenSessionResponse>;
using FileStream = Stream<v1::SendFilesRequest, v1::SendFilesResponse>;

// One graph or actor.
struct Target {
  // From its GraphInfo or ActorInfo.
  template <class Info>
  static Target Of(const Info& info) {
    return {info.name(), info.instance(), info.node()};
  }

  std::string name;
  // Either may be left out.
  uint32_t instance = 0;
  std::string node;
};

// Thread-safe. Every unary call has a deadline.
class DaemonStub {
 public:
  explicit DaemonStub(Connection connection);
  static absl::StatusOr<DaemonStub> To(std::string_view address, const CredentialFiles& files = {});

  const Address& address() const;

  absl::StatusOr<v1::SubmitResponse> Submit(const v1::SubmitRequest& request) const;
  absl::Status Teardown(const Target& graph, bool kill_actors) const;
  absl::StatusOr<v1::ActorInfo> CreateActor(const v1::CreateActorRequest& request,
                                            const Cancelled& cancelled = NeverCancelled) const;
  absl::Status KillActor(const Target& actor, bool restart) const;
  absl::StatusOr<v1::ListResponse> List(bool stats = false) const;
  absl::StatusOr<v1::DescribeResponse> Describe(std::string_view name) const;
  absl::StatusOr<v1::GetLogsResponse> GetLogs(std::string_view name) const;
  absl::StatusOr<v1::TraceResponse> Trace(const Target& graph, uint32_t tracer, bool stop) const;
  absl::StatusOr<v1::Cluster> GetCluster() const;
  absl::Status Ping(std::chrono::milliseconds limit) const;

  // The session lasts as long as the stream does.
  absl::StatusOr<std::unique_ptr<SessionStream>> OpenSession(
      v1::OpenSessionResponse& greeting) const;
  std::unique_ptr<ExecuteStream> OpenExecuteStream() const;
  std::unique_ptr<FileStream> OpenFileStream() const;

 private:
  struct Channel;

  std::shared_ptr<const Channel> channel_;
};

}  // namespace daglane::client
