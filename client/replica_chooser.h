// Chooses the replica that an ordinary call goes to.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "feeder/feeder.h"

namespace daglane::client {

// Thread-safe.
class ReplicaChooser {
 public:
  // It takes the feeder of each replica.
  explicit ReplicaChooser(std::vector<std::shared_ptr<Feeder>> feeders);

  // The position of the one that has the fewest of this process's calls. Those that tie take turns,
  // and one that has died is left out until it answers again.
  size_t Choose();

 private:
  const std::vector<std::shared_ptr<Feeder>> feeders_;
  std::mutex mutex_;
  size_t next_ = 0;
  Deadline next_probe_;
};

}  // namespace daglane::client
