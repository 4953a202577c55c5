// A session's streams to actors. All of its handles of one actor share a stream, so their calls
// stay in order, and a stream outlasts its handles while it has calls in flight, so none is lost.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "client/rpc/daemon_stub.h"
#include "feeder/feeder.h"

namespace daglane::client {

// Thread-safe.
class ActorStreamPool {
 public:
  struct ActorStream {
    ~ActorStream();

    // See FeedActor.
    std::shared_ptr<Feeder> feeder;
  };

  absl::StatusOr<std::shared_ptr<ActorStream>> Connect(const DaemonStub& rpc, const Target& actor);
  // Also closes every stream that has neither handles nor calls.
  void Release(std::shared_ptr<ActorStream> stream);

 private:
  std::mutex mutex_;
  // By the actor's name and instance.
  std::map<std::pair<std::string, uint32_t>, std::shared_ptr<ActorStream>> streams_;
};

}  // namespace daglane::client
