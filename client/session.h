// A client's session with one daemon. What the client makes there ends with the session, unless it
// is published or detached.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "client/actor_feeder_pool.h"
#include "client/background.h"
#include "client/private_daemon.h"
#include "client/rpc/daemon_stub.h"
#include "feeder/submission_order.h"

namespace daglane {
class StderrWriter;
}  // namespace daglane

namespace daglane::client {

class AttachClient;
class SessionStream;

// Thread-safe. It has one background thread, however many graphs and actors it holds.
class Session {
 public:
  // What becomes of the lines that its actors print: they go to standard error, or the caller has a
  // thread call NextLog until the end.
  enum class Logs { kPrinted, kKept };

  // With an empty address, starts a private daemon.
  static absl::StatusOr<std::shared_ptr<Session>> Open(std::string_view address,
                                                       const CredentialFiles& credentials = {},
                                                       Logs logs = Logs::kPrinted);

  ~Session();

  // Waits for more lines. There are none once the session has ended.
  std::optional<std::string> NextLog();

  // First waits until its calls to actors that outlive it have left this process, which obeys the
  // thread's CancellationScope.
  //
  // Then it ends the session and its private daemon, and returns once their workers and last lines
  // are gone. It does not wait for a daemon that is frozen, or for a standard error that is full.
  // The session's graphs and actors then fail. Only the first call does anything.
  void Close();

  const DaemonStub& rpc() const { return rpc_; }
  const std::string& id() const { return id_; }
  ActorFeederPool& actor_feeders() { return actor_feeders_; }
  const std::shared_ptr<SubmissionOrder>& order() const { return order_; }

  // Makes a feeder whose calls go straight to the actor's worker if they can, and otherwise through
  // the daemon.
  absl::StatusOr<std::shared_ptr<Feeder>> FeederOf(const Target& actor, bool is_owned) const;

  // Makes a feeder for a graph that a daemon feeds. It reaches that daemon through shared memory if
  // it can, and otherwise through gRPC.
  absl::StatusOr<std::shared_ptr<Feeder>> FeederOf(const Target& graph, Signature signature,
                                                   SubmissionOrder::Source::Options source);

  // Null unless this process can share memory with the daemon.
  AttachClient* attach_client() const { return attach_client_.get(); }
  // Whether the daemon must be sent the files that a graph names.
  bool is_remote() const { return attach_client_ == nullptr && rpc_.address().is_tcp(); }

 private:
  Session(std::unique_ptr<PrivateDaemon> daemon, DaemonStub rpc,
          std::unique_ptr<ThreadPool> background, Logs logs);

  std::unique_ptr<PrivateDaemon> daemon_;
  const DaemonStub rpc_;
  Background background_;
  // Null unless the logs are printed.
  const std::shared_ptr<StderrWriter> printer_;
  const std::unique_ptr<SessionStream> stream_;
  std::string id_;
  std::unique_ptr<AttachClient> attach_client_;
  // The daemon's.
  std::string node_;
  const std::shared_ptr<SubmissionOrder> order_;
  ActorFeederPool actor_feeders_;
  std::once_flag close_once_;
};

}  // namespace daglane::client
