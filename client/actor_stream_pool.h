// A session's lines to actors. All of its handles of one actor share a line, so their calls stay in
// order, and a line outlasts its handles while it has calls in flight, so none is lost.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "client/rpc/daemon_stub.h"
#include "feeder/feeder.h"

namespace daglane::client {

// Thread-safe.
class Switchboard {
 public:
  struct Line {
    ~Line();

    // See FeedActor.
    std::shared_ptr<Feeder> feeder;
  };

  absl::StatusOr<std::shared_ptr<Line>> Connect(const Rpc& rpc, const Target& actor);
  // Also closes every line that has neither handles nor calls.
  void Release(std::shared_ptr<Line> line);

 private:
  std::mutex mutex_;
  // By the actor's name and instance.
  std::map<std::pair<std::string, uint32_t>, std::shared_ptr<Line>> lines_;
};

}  // namespace daglane::client
