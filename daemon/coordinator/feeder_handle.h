// A graph's feeder, as the daemon that accepted the graph sees it: in a client that attaches to the
// channels, or in the daemon itself.
#pragma once

#include <functional>
#include <memory>

#include "daemon/node/channel_factory.h"
#include "feeder/channel_backend.h"

namespace daglane::daemon {

// One thread at a time calls it. Only the destructor waits for long.
class FeederHandle {
 public:
  // They may be called from any thread, until the handle is destroyed.
  struct Listener {
    // It must take no lock that is held while the handle is called.
    std::function<void(const internal::Limit&)> on_limit;
    std::function<void()> on_drained;
  };

  virtual ~FeederHandle() = default;

  // Gives the feeder its ends: at the start, and after each Suspend.
  virtual absl::Status Connect(uint32_t wiring, WiredPart::Process ends) = 0;
  // The ranks have joined their communicators.
  virtual void NoteJoined() {}
  // These are as the Feeder's. The first two fail if a client has yet to attach, or has gone.
  virtual absl::Status Suspend(const Value& error) = 0;
  virtual absl::Status Drain(const Value& error) = 0;
  virtual void Close(const Value& error) = 0;

  // Null unless it is in the daemon.
  virtual std::shared_ptr<client::Feeder> feeder() const { return nullptr; }
  // Takes the link of a client that is to feed the graph, unless there is one already.
  virtual bool Attach(ControlSocket& /*client*/) { return false; }
};

// `plan` must outlive it.
std::unique_ptr<FeederHandle> MakeDaemonFeederHandle(
    const v1::Plan& plan, std::shared_ptr<client::ExecutionOrder> execution_order,
    FeederHandle::Listener listener);
std::unique_ptr<FeederHandle> MakeClientFeederHandle(FeederHandle::Listener listener);

}  // namespace daglane::daemon
