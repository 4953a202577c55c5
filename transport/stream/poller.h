// What a background thread waits on, in order to keep connections moving while their owners
// compute.
#pragma once

#include <functional>
#include <map>
#include <memory>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "core/base/file.h"

namespace daglane::stream {

// Thread-safe. It is edge-triggered, so a callback must do all that it can, or wake itself.
class Poller {
 public:
  // A doorbell's eventfd is watched for Doorbell::RingAll.
  enum class Watch { kDoorbell, kRoomInSocket, kSocket };

  static absl::StatusOr<std::shared_ptr<Poller>> Create();

  // It is readable while Dispatch has something to do.
  int fd() const { return epoll_.get(); }

  // `callback` may be called needlessly, and once more after Remove has returned.
  absl::Status Add(int fd, Watch watch, std::function<void()> callback);
  void Remove(int fd);

  // Calls back for the descriptors that are ready. It does not wait.
  void Dispatch();

 private:
  explicit Poller(UniqueFd epoll) : epoll_(std::move(epoll)) {}

  const UniqueFd epoll_;
  absl::Mutex mutex_;
  std::map<int, std::function<void()>> callbacks_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace daglane::stream
