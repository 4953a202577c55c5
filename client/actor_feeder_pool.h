// The feeders through which a session calls actors. All of its handles of one actor share a feeder,
// so their calls stay in order, and a feeder outlasts its handles while it has calls in flight, so
// none is lost.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/rpc/daemon_stub.h"
#include "feeder/feeder.h"

namespace daglane::client {

// Thread-safe.
class ActorFeederPool {
 public:
  struct Entry {
    ~Entry();

    // See feeder/call_backend.h for its inputs.
    std::shared_ptr<Feeder> feeder;
    // The actor ends with the session.
    bool is_owned = false;
    bool is_concurrent = false;
  };
  using MakeFeeder = absl::FunctionRef<absl::StatusOr<std::shared_ptr<Feeder>>()>;

  absl::StatusOr<std::shared_ptr<Entry>> Acquire(const v1::ActorInfo& actor, bool is_owned,
                                                 MakeFeeder make);
  // Also closes every feeder that has neither handles nor calls.
  void Release(std::shared_ptr<Entry> entry);

  // Returns once the calls that have been made to that actor have started, and have finished unless
  // it is concurrent. It obeys the thread's CancellationScope.
  absl::Status AwaitCalls(const std::string& actor);

  // A concurrent actor's call may start long before it finishes. This finds out for a gate, with a
  // fence to each such actor that has unfinished calls.
  void FenceConcurrentActors();

  // Returns once the calls to actors that outlive the session have left this process, or `give_up`
  // is true.
  void Deliver(absl::FunctionRef<bool()> give_up);

 private:
  // By the actor's name and instance.
  using Entries = std::map<std::pair<std::string, uint32_t>, std::shared_ptr<Entry>>;

  std::mutex mutex_;
  Entries entries_;
};

}  // namespace daglane::client
