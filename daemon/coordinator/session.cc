#include "daemon/coordinator/session.h"

#include <atomic>
#include <ranges>
#include <thread>

#include "core/base/status.h"

namespace daglane::daemon {

class Session::Proxy {
 public:
  Proxy(std::string id, std::unique_ptr<client::SessionStream> stream,
        std::shared_ptr<LogForwarder> echo)
      : id_(std::move(id)), stream_(std::move(stream)), thread_([this, echo = std::move(echo)] {
          for (v1::OpenSessionResponse response; stream_->Read(&response);)
            echo->Push(response.log());
          ended_ = true;
        }) {}
  ~Proxy() { stream_->Cancel(); }

  const std::string& id() const { return id_; }
  bool ended() const { return ended_; }

  void End() { stream_->End(); }
  void Join() { thread_.join(); }

 private:
  const std::string id_;
  const std::unique_ptr<client::SessionStream> stream_;
  std::atomic<bool> ended_ = false;
  std::jthread thread_;
};

bool Session::Own(const ActorPtr& actor) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(actors_, std::mem_fn(&std::weak_ptr<SupervisedActor>::expired));
  actors_.push_back(actor);
  return !closed_;
}

absl::StatusOr<std::string> Session::ProxyOn(const Peer& peer) {
  std::unique_lock lock(mutex_);
  if (closed_) return Ended();
  std::erase_if(proxies_, [](const auto& entry) { return entry.second->ended(); });
  if (const auto found = proxies_.find(peer.inventory.daemon()); found != proxies_.end())
    return found->second->id();
  // So that a silent peer holds up no other. If two threads open one, the later drops its own.
  lock.unlock();
  v1::OpenSessionResponse greeting;
  ASSIGN_OR_RETURN(auto stream, peer.rpc().OpenSession(greeting));
  const auto opened = std::make_shared<Proxy>(greeting.session(), std::move(stream), echo_);
  lock.lock();
  if (closed_) return Ended();
  return proxies_.emplace(peer.inventory.daemon(), opened).first->second->id();
}

std::vector<ActorPtr> Session::Close() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  for (const std::shared_ptr<Proxy>& proxy : std::views::values(proxies_)) proxy->End();
  std::vector<ActorPtr> workers;
  for (const std::weak_ptr<SupervisedActor>& actor : actors_) {
    if (ActorPtr worker = actor.lock()) workers.push_back(std::move(worker));
  }
  return workers;
}

void Session::Join() {
  // Once it is closed, nothing else changes these.
  for (const std::shared_ptr<Proxy>& proxy : std::views::values(proxies_)) proxy->Join();
}

}  // namespace daglane::daemon
