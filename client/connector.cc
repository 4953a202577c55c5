#include "client/connector.h"

#include <ranges>

#include "core/value/error_value.h"
#include "transport/stream/poll_on_loop.h"

namespace daglane::client {

Connector::Lease::~Lease() {
  internal::ClientMessage message;
  message.set_disconnect(true);
  Send(std::move(message));
}

void Connector::Lease::Send(internal::ClientMessage message) const {
  loop_.Post([&connector = connector_, connection = connection_, message = std::move(message)] {
    connector.Send(connection, message);
  });
}

CallBackendOptions Connector::OptionsFor(const Target& actor) {
  internal::ClientMessage request;
  *request.mutable_connect() = actor.In<internal::ConnectCalls>();
  auto connect = [this, request](std::shared_ptr<Doorbell> doorbell, CallsListener listener) {
    return Connect(request, DescriptorsOf(std::move(doorbell)), std::move(listener));
  };
  return {.connect = std::move(connect), .poller = poller_};
}

std::unique_ptr<Connector::Lease> Connector::ConnectGraph(internal::ConnectGraph graph,
                                                          CallsListener listener) {
  internal::ClientMessage request;
  *request.mutable_connect_graph() = std::move(graph);
  return Connect(std::move(request), {}, std::move(listener));
}

std::unique_ptr<Connector::Lease> Connector::Connect(internal::ClientMessage request,
                                                     Descriptors descriptors,
                                                     CallsListener listener) {
  const uint64_t connection = ++num_connections_;
  loop_.Post([this, connection, request = std::move(request), descriptors = std::move(descriptors),
              listener = std::move(listener)] {
    if (IsError(daemon_error_)) return listener(internal::CALLS_ENDED, daemon_error_, {});
    connections_[connection] = {listener, request.has_connect_graph()};
    Send(connection, request, descriptors);
  });
  return std::make_unique<Lease>(*this, connection);
}

void Connector::Start(AsyncControlSocket& socket) {
  socket_ = &socket;
  scope_.Spawn(stream::PollOnLoop(poller_));
}

void Connector::Send(uint64_t connection, internal::ClientMessage message,
                     Descriptors descriptors) {
  if (!connections_.contains(connection)) return;
  if (message.disconnect()) connections_.erase(connection);
  message.set_connection(connection);
  socket_->Send(OutgoingFrame(message.SerializeAsString(), {}, std::move(descriptors)));
}

void Connector::OnNews(uint64_t connection, internal::CallsState state, Frame frame) {
  if (const auto found = connections_.find(connection); found != connections_.end())
    found->second.listener(state, frame.value, std::move(frame.fds));
}

void Connector::OnDaemonSilent(const Value& error) {
  for (const Listening& each : std::views::values(connections_)) {
    if (each.is_graph) each.listener(internal::CALLS_ENDED, error, {});
  }
}

void Connector::OnDaemonGone(const Value& error) {
  daemon_error_ = error;
  const std::map<uint64_t, Listening> connections = std::exchange(connections_, {});
  for (const Listening& each : std::views::values(connections))
    each.listener(internal::CALLS_ENDED, error, {});
}

}  // namespace daglane::client
