// A client's standing with one daemon. What it makes there ends with it, unless published or
// detached.
#pragma once

#include <cmath>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "client/actor_stream_pool.h"
#include "client/private_daemon.h"
#include "client/rpc/daemon_stub.h"
#include "feeder/execution_order.h"
#include "transport/ipc/control_socket.h"

namespace daglane::client {

// Thread-safe.
class Session {
 public:
  // What becomes of the lines that its actors print: they go to standard error, or the caller has a
  // thread call NextLog until the end.
  enum class Logs { kPrinted, kKept };

  // With an empty address, starts a private daemon.
  static absl::StatusOr<std::shared_ptr<Session>> Open(std::string_view address,
                                                       const CredentialFiles& credentials = {},
                                                       Logs logs = Logs::kPrinted);

  ~Session() { Close(); }

  // Waits for more lines. Nothing once the session has ended.
  std::optional<std::string> NextLog();

  // Ends the session and its private daemon, and returns once their workers and last lines are
  // gone. Its graphs and actors then fail. Only the first call does anything.
  void Close();

  const DaemonStub& rpc() const { return rpc_; }
  const std::string& id() const { return greeting_.session(); }
  std::chrono::milliseconds peer_timeout() const {
    return std::chrono::milliseconds(std::lround(greeting_.peer_timeout_seconds() * 1000));
  }
  const std::shared_ptr<ExecutionOrder>& execution_order() const { return execution_order_; }
  ActorStreamPool& actor_streams() { return actor_streams_; }

  // Whether this process can attach to the daemon's channels. It cannot from another network
  // namespace, such as a container that has only the daemon's socket.
  bool is_local() const { return attach_socket_.fd() >= 0; }
  // Whether the daemon must be sent the files that a graph names.
  bool is_remote() const { return !is_local() && rpc_.address().is_tcp(); }

  // Connects to the attach socket for one of this session's graphs, or with no graph, for the
  // session itself. Returns the link, and the daemon's answer in `answer`.
  absl::StatusOr<ControlSocket> Attach(std::string_view graph, Frame& answer) const;

 private:
  Session(std::unique_ptr<PrivateDaemon> daemon, DaemonStub rpc,
          std::unique_ptr<SessionStream> stream, v1::OpenSessionResponse greeting)
      : daemon_(std::move(daemon)),
        rpc_(std::move(rpc)),
        stream_(std::move(stream)),
        greeting_(std::move(greeting)) {}

  std::unique_ptr<PrivateDaemon> daemon_;
  DaemonStub rpc_;
  std::unique_ptr<SessionStream> stream_;
  v1::OpenSessionResponse greeting_;
  std::shared_ptr<ExecutionOrder> execution_order_ = std::make_shared<ExecutionOrder>();
  ActorStreamPool actor_streams_;
  // Tells the daemon which process this is, so that the session ends with it even if a forked child
  // holds the connection open.
  ControlSocket attach_socket_;
  std::promise<void> ended_;
  std::once_flag close_once_;
  std::jthread printer_;
};

}  // namespace daglane::client
