#include "transport/tcp/progress_group.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <array>
#include <set>
#include <system_error>
#include <thread>

#include "absl/base/no_destructor.h"
#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "core/base/thread.h"

namespace daglane::tcp {
namespace {

constexpr std::string_view kWhat = "cannot watch a socket";

using Events = std::array<epoll_event, 64>;

std::span<const epoll_event> AwaitEvents(int epoll, Events& events, int milliseconds) {
  return std::span(events).first(
      std::max(epoll_wait(epoll, events.data(), events.size(), milliseconds), 0));
}

}  // namespace

// It runs for as long as any group holds it.
class ProgressGroup::Thread {
 public:
  static absl::StatusOr<std::shared_ptr<Thread>> Get() {
    static absl::NoDestructor<absl::Mutex> mutex;
    static absl::NoDestructor<std::weak_ptr<Thread>> running;
    const absl::MutexLock lock(*mutex);
    if (std::shared_ptr<Thread> thread = running->lock()) return thread;
    ASSIGN_OR_RETURN(UniqueFd epoll, OwnFd(epoll_create1(EPOLL_CLOEXEC), kWhat));
    ASSIGN_OR_RETURN(UniqueFd stop, OwnFd(eventfd(0, EFD_CLOEXEC), kWhat));
    epoll_event event{.events = EPOLLIN, .data = {.ptr = nullptr}};
    if (epoll_ctl(epoll.get(), EPOLL_CTL_ADD, stop.get(), &event) != 0) return SystemError(kWhat);
    auto thread = std::make_shared<Thread>(std::move(epoll), std::move(stop));
    ASSIGN_OR_RETURN(thread->thread_, StartThread("daglane-tcp", &Thread::Run, thread.get()));
    *running = thread;
    return thread;
  }

  Thread(UniqueFd epoll, UniqueFd stop) : epoll_(std::move(epoll)), stop_(std::move(stop)) {}
  ~Thread() { eventfd_write(stop_.get(), 1); }

  absl::Status Add(ProgressGroup& group) {
    const absl::MutexLock lock(mutex_);
    epoll_event event{.events = EPOLLIN, .data = {.ptr = &group}};
    if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, group.watch_->fd(), &event) != 0)
      return SystemError(kWhat);
    groups_.insert(&group);
    return absl::OkStatus();
  }

  void Remove(ProgressGroup& group) {
    const absl::MutexLock lock(mutex_);
    epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, group.watch_->fd(), nullptr);
    groups_.erase(&group);
    const auto has_left = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return running_ != &group; };
    mutex_.Await(absl::Condition(&has_left));
  }

 private:
  void Run() {
    Events events{};
    Deadline next_tick;
    // The groups that want to be run again within a millisecond.
    std::set<ProgressGroup*> napping;
    while (true) {
      const std::span ready = AwaitEvents(epoll_.get(), events, napping.empty() ? -1 : 1);
      if (const Deadline now = Clock::now(); now >= next_tick) {
        next_tick = now + std::chrono::milliseconds(1);
        std::erase_if(napping, [this](ProgressGroup* group) { return !RunUnlessRemoved(group); });
      }
      for (const epoll_event& event : ready) {
        auto* group = static_cast<ProgressGroup*>(event.data.ptr);
        if (group == nullptr) return;
        if (RunUnlessRemoved(group)) napping.insert(group);
      }
    }
  }

  // It does without the mutex meanwhile, so that other groups can come and go.
  bool RunUnlessRemoved(ProgressGroup* group) {
    {
      const absl::MutexLock lock(mutex_);
      if (!groups_.contains(group)) return false;
      running_ = group;
    }
    const bool naps = group->MakeProgress();
    const absl::MutexLock lock(mutex_);
    running_ = nullptr;
    return naps;
  }

  const UniqueFd epoll_;
  const UniqueFd stop_;
  absl::Mutex mutex_;
  std::set<ProgressGroup*> groups_ ABSL_GUARDED_BY(mutex_);
  const ProgressGroup* running_ ABSL_GUARDED_BY(mutex_) = nullptr;
  std::jthread thread_;
};

ProgressGroup::~ProgressGroup() {
  if (thread_ != nullptr) thread_->Remove(*this);
}

absl::Status ProgressGroup::Start() {
  ASSIGN_OR_RETURN(DoorbellWatch watch, DoorbellWatch::Create(doorbell_));
  watch_.emplace(std::move(watch));
  ASSIGN_OR_RETURN(thread_, Thread::Get());
  doorbell_->Ring();
  return thread_->Add(*this);
}

bool ProgressGroup::MakeProgress() {
  // An event's number is 0 for the doorbell, and otherwise one more than its task's position.
  bool has_rung = false;
  Events events;
  for (const epoll_event& event : AwaitEvents(watch_->fd(), events, 0))
    (event.data.u64 == 0 ? has_rung : tasks_[event.data.u64 - 1].is_ready) = true;
  bool naps = false;
  for (size_t index = 0; index < tasks_.size(); ++index) {
    Entry& entry = tasks_[index];
    if (std::exchange(entry.is_ready, false) || has_rung || entry.next.within_a_millisecond)
      Rearm(index, std::exchange(entry.next, entry.task->MakeProgress()).events);
    naps |= entry.next.within_a_millisecond;
  }
  return naps;
}

// A socket that is not wanted is left out, since epoll would go on reporting its errors.
void ProgressGroup::Rearm(size_t index, int16_t events_before) const {
  const Entry& entry = tasks_[index];
  if (entry.next.events == events_before) return;
  epoll_event event{.events = static_cast<uint32_t>(entry.next.events), .data = {.u64 = index + 1}};
  const int change = events_before == 0  ? EPOLL_CTL_ADD
                     : event.events == 0 ? EPOLL_CTL_DEL
                                         : EPOLL_CTL_MOD;
  epoll_ctl(watch_->fd(), change, entry.task->socket(), &event);
}

}  // namespace daglane::tcp
