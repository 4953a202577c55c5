#include "daemon/coordinator/session.h"

#include <ranges>

#include "client/rpc/async_call.h"

namespace daglane::daemon {

class Session::Proxy {
 public:
  Proxy(const client::Connection& peer, std::shared_ptr<LogForwarder> echo)
      : call_(peer, rpc::kOpenSession) {
    scope_.Spawn(Run(std::move(echo)));
  }

  const Future<absl::StatusOr<std::string>>& id() const { return id_; }
  const Future<bool>& ended() const { return ended_; }

  void Close() const { call_.writer()->WritesDone(); }

 private:
  Async<> Run(std::shared_ptr<LogForwarder> echo) {
    absl::StatusOr<v1::OpenSessionResponse> response = co_await call_.Read();
    id_.Set(response.ok() ? absl::StatusOr<std::string>(response->session()) : response.status());
    while (response.ok()) {
      echo->Push(response->log());
      response = co_await call_.Read();
    }
    ended_.Set(true);
  }

  rpc::AsyncCall<v1::OpenSessionRequest, v1::OpenSessionResponse> call_;
  const Future<absl::StatusOr<std::string>> id_;
  const Future<bool> ended_;
  AsyncScope scope_;
};

bool Session::Own(const ActorPtr& actor) {
  std::erase_if(actors_, std::mem_fn(&std::weak_ptr<SupervisedActor>::expired));
  actors_.push_back(actor);
  return !closed_;
}

Async<absl::StatusOr<std::string>> Session::ProxyOn(const Peer& peer) {
  if (closed_) co_return Ended();
  std::erase_if(proxies_, [](const auto& entry) { return entry.second->ended().ready(); });
  std::shared_ptr<Proxy>& proxy = proxies_[peer.inventory.daemon()];
  if (proxy == nullptr) proxy = std::make_shared<Proxy>(peer.connection, echo_);
  const Future<absl::StatusOr<std::string>> id = proxy->id();
  co_await id.Wait();
  co_return id.value();
}

std::vector<ActorPtr> Session::Close() {
  closed_ = true;
  for (const std::shared_ptr<Proxy>& proxy : std::views::values(proxies_)) proxy->Close();
  std::vector<ActorPtr> owned;
  for (const std::weak_ptr<SupervisedActor>& each : actors_) {
    if (ActorPtr actor = each.lock()) owned.push_back(std::move(actor));
  }
  return owned;
}

// Once the session is closed, its proxies do not change.
Async<> Session::Join() {
  for (const auto& [daemon, proxy] : proxies_) co_await proxy->ended().Wait();
}

}  // namespace daglane::daemon
