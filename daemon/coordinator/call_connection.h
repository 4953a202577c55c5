// The daemon's part in one connection for ordinary calls. The calls themselves go straight from the
// caller to the worker. The daemon makes the connection, and says when it drains or ends.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "daemon/coordinator/request_gate.h"
#include "daemon/supervisor/worker_process.h"
#include "transport/stream/ring.h"

namespace daglane::daemon {

// It belongs to the control loop. Destroying it closes the connection, and the worker then still
// runs the calls that have reached it.
class CallConnection {
 public:
  // Passes news on to the caller. It must not destroy the connection.
  using Notify = std::function<void(internal::CallsState, const Value& error, Descriptors)>;

  // A drain waits for `pass`, which may be null. It is held until the last call has run.
  CallConnection(Notify notify, RequestGate::Pass pass)
      : notify_(std::move(notify)), pass_(std::move(pass)) {}
  CallConnection(const CallConnection&) = delete;
  CallConnection& operator=(const CallConnection&) = delete;
  ~CallConnection() { Cut(); }

  // Connects a caller on this node to a worker on this node, and tells the caller.
  absl::Status OpenRings(const WorkerPtr& worker, Descriptors caller_doorbell);
  // Each gives one end of a data connection to the process on this node. `tls_key` may be empty.
  absl::Status GiveSocketToWorker(const WorkerPtr& worker, UniqueFd socket,
                                  std::string_view tls_key);
  absl::Status GiveSocketToCaller(UniqueFd socket, std::string_view tls_key);

  // Asks the caller to close the connection once its calls have been answered.
  void Drain();
  // Tells the caller, unless it has been told. The results that the worker has sent still arrive.
  void End(const Value& error);
  // Stops the connection in both directions.
  void Cut() const;

 private:
  // Returns what OpenByteStream takes.
  absl::StatusOr<Descriptors> KeepSocket(UniqueFd socket, std::string_view tls_key);

  const Notify notify_;
  RequestGate::Pass pass_;
  // A connection has one of these two. The daemon holds the socket as well as the process does, so
  // the other end hears of a death only once the actor has been restarted, if it is to be.
  std::optional<stream::RingFile> rings_;
  std::shared_ptr<UniqueFd> socket_;
  std::shared_ptr<Doorbell> worker_doorbell_;
  // The worker's callbacks reach End through this, for as long as the connection exists.
  const std::shared_ptr<const std::function<void(const Value&)>> end_ =
      std::make_shared<std::function<void(const Value&)>>(
          std::bind_front(&CallConnection::End, this));
  bool has_ended_ = false;
};

}  // namespace daglane::daemon
