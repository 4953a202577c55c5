// Answers `GET /metrics`, and nothing else of HTTP. It asks for no secret.
#pragma once

#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "client/rpc/address.h"
#include "transport/ipc/control_socket.h"
#include "transport/ipc/waiter.h"

namespace daglane::daemon {

// One thread serves every caller, and waits for none of them.
class MetricsServer {
 public:
  // A port of 0 is set to the one that was free.
  static absl::StatusOr<std::unique_ptr<MetricsServer>> Start(client::Address& address,
                                                              std::function<std::string()> page);
  ~MetricsServer() { stop_.first.Shutdown(); }

 private:
  struct Caller {
    UniqueFd socket;
    Deadline deadline;
    std::string request;
    // What is left to send, once the request is whole.
    std::string response;
  };

  MetricsServer(std::vector<UniqueFd> listeners, std::pair<ControlSocket, ControlSocket> stop,
                std::function<std::string()> page)
      : listeners_(std::move(listeners)),
        stop_(std::move(stop)),
        page_(std::move(page)),
        thread_(&MetricsServer::Run, this) {}

  void Run();
  void Accept(int listener);
  // False once there is no more to do for it.
  bool Serve(Caller& caller) const;
  std::string Respond(std::string_view request) const;

  const std::vector<UniqueFd> listeners_;
  const std::pair<ControlSocket, ControlSocket> stop_;
  const std::function<std::string()> page_;
  // Oldest first.
  std::vector<Caller> callers_;
  std::jthread thread_;
};

}  // namespace daglane::daemon
