// How a daemon and a caller over TCP each notice that the other has frozen, although their calls
// are on a connection where a ping may wait for long behind a large value.
//
// While the caller has calls open, it also holds a stream on a second connection. The daemon sends
// beats on that, and the caller answers them. If an answer is late, the daemon cancels the calls
// that carry the same caller's name. If that connection's own pings time out, the caller fails its
// calls.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "absl/synchronization/mutex.h"
#include "client/rpc/client_call.h"
#include "core/base/crypto.h"

namespace daglane::client {

// The caller's part. It is thread-safe, and must be owned by a shared pointer.
class Heartbeat : public std::enable_shared_from_this<Heartbeat> {
 public:
  explicit Heartbeat(Keepalive keepalive) : keepalive_(keepalive) {}

  const std::string& caller() const { return caller_; }

  // Each call on the main lane is added before it starts, and removed when it has ended.
  void Add(const Connection& connection, const std::shared_ptr<rpc::ClientCall>& call);
  void Remove(const rpc::ClientCall* call);

 private:
  void StartStream(const Connection& connection) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void OnBeat(uint64_t stream);
  void OnEnd(uint64_t stream, const Connection& connection, const absl::Status& status);

  const Keepalive keepalive_;
  const std::string caller_ = RandomId();

  absl::Mutex mutex_;
  std::map<const rpc::ClientCall*, std::weak_ptr<rpc::ClientCall>> calls_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<rpc::ClientCall> stream_ ABSL_GUARDED_BY(mutex_);
  // What is heard from a stream with another number is out of date.
  uint64_t stream_number_ ABSL_GUARDED_BY(mutex_) = 0;
  // When the stream started, or else had its latest beat.
  Deadline last_heard_ ABSL_GUARDED_BY(mutex_);
  bool has_beaten_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace daglane::client
