#include "daemon/api/metrics_http.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>

#include "absl/strings/match.h"
#include "core/base/status.h"
#include "core/base/subprocess.h"
#include "daemon/data/sockets.h"

namespace daglane::daemon {
namespace {

constexpr size_t kMostCallers = 32;
constexpr size_t kLongestRequest = 8192;
constexpr std::chrono::seconds kPatience(10);

}  // namespace

absl::StatusOr<std::unique_ptr<MetricsServer>> MetricsServer::Start(
    client::Address& address, std::function<std::string()> page) {
  ASSIGN_OR_RETURN(std::vector<UniqueFd> listeners, ListenOn(address));
  ASSIGN_OR_RETURN(auto stop, ControlSocket::Pair());
  return std::unique_ptr<MetricsServer>(
      new MetricsServer(std::move(listeners), std::move(stop), std::move(page)));
}

void MetricsServer::Run() {
  while (true) {
    std::vector<pollfd> watched = {{.fd = stop_.second.fd(), .events = POLLIN}};
    for (const Caller& caller : callers_)
      watched.push_back(
          {.fd = caller.socket.get(),
           .events = static_cast<int16_t>(caller.response.empty() ? POLLIN : POLLOUT)});
    for (const UniqueFd& listener : listeners_)
      watched.push_back({.fd = listener.get(), .events = POLLIN});
    if (poll(watched.data(), watched.size(), callers_.empty() ? -1 : 1000) < 0) continue;
    if (watched[0].revents != 0) return;
    auto event = watched.begin() + 1;
    for (Caller& caller : callers_) {
      if (((event++)->revents != 0 && !Serve(caller)) || Clock::now() > caller.deadline)
        caller.socket = {};
    }
    std::erase_if(callers_, [](const Caller& caller) { return !caller.socket.valid(); });
    for (; event != watched.end(); ++event) {
      if (event->revents != 0) Accept(event->fd);
    }
  }
}

void MetricsServer::Accept(int listener) {
  UniqueFd socket(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!socket.valid()) {
    // Out of descriptors. The connection stays queued, so pause rather than spin.
    AwaitReadable(stop_.second.fd(), std::chrono::milliseconds(50));
    return;
  }
  if (callers_.size() == kMostCallers) callers_.erase(callers_.begin());
  callers_.push_back({std::move(socket), Clock::now() + kPatience});
}

bool MetricsServer::Serve(Caller& caller) const {
  if (!caller.response.empty()) {
    const ssize_t sent =
        send(caller.socket.get(), caller.response.data(), caller.response.size(), MSG_NOSIGNAL);
    if (sent > 0) caller.response.erase(0, sent);
    return sent > 0 && !caller.response.empty();
  }
  std::array<char, kLongestRequest> buffer{};
  const ssize_t count = recv(caller.socket.get(), buffer.data(), buffer.size(), 0);
  if (count <= 0) return false;
  caller.request.append(buffer.data(), count);
  if (absl::StrContains(caller.request, "\r\n\r\n")) caller.response = Respond(caller.request);
  return !caller.response.empty() || caller.request.size() < kLongestRequest;
}

std::string MetricsServer::Respond(std::string_view request) const {
  const bool is_known =
      request.starts_with("GET /metrics ") || request.starts_with("GET /metrics?");
  const std::string body = is_known ? page_() : "Try GET /metrics.\n";
  return absl::StrCat(
      "HTTP/1.1 ", is_known ? "200 OK" : "404 Not Found",
      "\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: ", body.size(),
      "\r\nConnection: close\r\n\r\n", body);
}

}  // namespace daglane::daemon
