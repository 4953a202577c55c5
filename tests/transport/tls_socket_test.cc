#include <sys/socket.h>

#include <array>
#include <catch2/catch_test_macros.hpp>
#include <cerrno>
#include <random>
#include <string>
#include <vector>

#include "tests/support/status.h"
#include "transport/tcp/socket.h"

namespace daglane::testing {
namespace {

using tcp::Socket;

struct SocketPair {
  SocketPair(std::string_view client_key, std::string_view server_key) {
    std::array<int, 2> fds{};
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, fds.data()) == 0);
    client = Must(Socket::Open(UniqueFd(fds[0]), client_key, Socket::Role::kClient));
    server = Must(Socket::Open(UniqueFd(fds[1]), server_key, Socket::Role::kServer));
  }

  std::unique_ptr<Socket> client;
  std::unique_ptr<Socket> server;
};

// Sends it in pieces of random sizes, and returns what has arrived by its end or the connection's.
std::string Transfer(std::string text, Socket& from, Socket& to) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): it is to repeat.
  auto some_size = [&] { return 1 + (random() % (size_t{1} << (random() % 19))); };
  std::string received(text.size(), 0);
  size_t num_sent = 0;
  size_t num_received = 0;
  auto advance = [](size_t& position, ssize_t count) {
    position += std::max<ssize_t>(count, 0);
    return count > 0 || errno == EAGAIN;
  };
  for (bool is_open = true; is_open && num_received < text.size();) {
    std::vector<iovec> pieces;
    for (size_t at = num_sent; at < text.size(); at += pieces.back().iov_len)
      pieces.push_back({&text[at], pieces.size() < 8 ? std::min(some_size(), text.size() - at)
                                                     : text.size() - at});
    is_open = pieces.empty() || advance(num_sent, from.Send(pieces));
    const std::span room = std::as_writable_bytes(std::span(received)).subspan(num_received);
    is_open &= advance(num_received, to.Receive(room.first(std::min(some_size(), room.size()))));
  }
  received.resize(num_received);
  return received;
}

std::string Numbers(size_t size) {
  std::string text;
  while (text.size() < size) text += std::to_string(text.size());
  return text;
}

const std::string kKey(32, 'k');

TEST_CASE("bytes arrive whole both ways, in any pieces, and across changes of key") {
  const SocketPair pair(kKey, kKey);
  for (const size_t size : {1, 20'000, 40 << 20}) {
    const std::string text = Numbers(size);
    CHECK((Transfer(text, *pair.client, *pair.server) == text));
    CHECK((Transfer(text, *pair.server, *pair.client) == text));
  }
}

TEST_CASE("nothing arrives from an end that has another key, or none") {
  for (const std::string& key : {std::string(32, 'x'), std::string()}) {
    const SocketPair pair(key, kKey);
    CHECK(Transfer(Numbers(100'000), *pair.client, *pair.server).empty());
  }
}

TEST_CASE("a forged record ends the connection") {
  const SocketPair pair(kKey, kKey);
  REQUIRE(Transfer("true", *pair.client, *pair.server) == "true");
  const std::string forged = std::string("\x17\x03\x03\x00\x20", 5) + std::string(32, 'f');
  REQUIRE(send(pair.client->fd(), forged.data(), forged.size(), 0) == std::ssize(forged));
  CHECK(Transfer("later", *pair.client, *pair.server).empty());
}

}  // namespace
}  // namespace daglane::testing
