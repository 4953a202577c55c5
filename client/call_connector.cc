#include "client/call_connector.h"

#include <ranges>

#include "core/value/error_value.h"
#include "transport/stream/poll_on_loop.h"

namespace daglane::client {

CallBackendOptions CallConnector::OptionsFor(const Target& actor) {
  auto connect = [this, actor](const std::shared_ptr<Doorbell>& doorbell,
                               const CallsListener& listener) -> std::shared_ptr<void> {
    const uint64_t connection = ++num_connections_;
    loop_.Post([=, this] { Connect(connection, actor, doorbell, listener); });
    return {nullptr, [this, loop = loop_, connection](void* /*null*/) {
              loop.Post([this, connection] { Disconnect(connection); });
            }};
  };
  return {.connect = std::move(connect), .poller = poller_};
}

void CallConnector::Start(AsyncControlSocket& socket) {
  socket_ = &socket;
  scope_.Spawn(stream::PollOnLoop(poller_));
}

void CallConnector::Connect(uint64_t connection, const Target& actor,
                            std::shared_ptr<Doorbell> doorbell, CallsListener listener) {
  if (IsError(daemon_error_)) return listener(internal::CALLS_ENDED, daemon_error_, {});
  listeners_[connection] = std::move(listener);
  internal::ClientMessage message;
  message.set_connection(connection);
  *message.mutable_connect() = actor.In<internal::ConnectCalls>();
  socket_->Send(OutgoingFrame(message.SerializeAsString(), {}, DescriptorsOf(std::move(doorbell))));
}

void CallConnector::Disconnect(uint64_t connection) {
  if (listeners_.erase(connection) == 0) return;
  internal::ClientMessage message;
  message.set_connection(connection);
  message.set_disconnect(true);
  socket_->Send(OutgoingFrame(message.SerializeAsString()));
}

void CallConnector::OnNews(uint64_t connection, internal::CallsState state, Frame frame) {
  if (const auto found = listeners_.find(connection); found != listeners_.end())
    found->second(state, frame.value, std::move(frame.fds));
}

void CallConnector::OnDaemonGone(const Value& error) {
  daemon_error_ = error;
  const std::map<uint64_t, CallsListener> listeners = std::exchange(listeners_, {});
  for (const CallsListener& listener : std::views::values(listeners))
    listener(internal::CALLS_ENDED, error, {});
}

}  // namespace daglane::client
