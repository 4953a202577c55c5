#include "daemon/process_group/rendezvous.h"

#include <catch2/catch_test_macros.hpp>

namespace daglane::daemon {
namespace {

using internal::GroupMessage;

struct Node {
  Node(const std::shared_ptr<Rendezvous>& rendezvous, std::string node)
      : name(std::move(node)),
        link(rendezvous, name, [this](const GroupMessage& message) { heard.push_back(message); }) {}

  void Join(int rank, int size) const {
    GroupMessage message;
    message.mutable_join()->set_rank(rank);
    message.mutable_join()->set_size(size);
    message.mutable_join()->set_actor("a");
    message.mutable_join()->set_node(name);
    link.Send(message);
  }

  void SayReady() const {
    GroupMessage message;
    message.set_connect(true);
    link.Send(message);
  }

  void Leave(int rank) const {
    GroupMessage message;
    message.mutable_raise()->set_rank(rank);
    message.mutable_raise()->set_has_left(true);
    link.Send(message);
  }

  std::string name;
  std::vector<GroupMessage> heard;
  Rendezvous::Link link;
};

std::shared_ptr<Rendezvous> NewRendezvous() {
  return std::make_shared<Rendezvous>(GroupMessage::Plan());
}

TEST_CASE("each step waits for every node, and the group ends when all its ranks have left") {
  const std::shared_ptr<Rendezvous> rendezvous = NewRendezvous();
  Node near(rendezvous, "near");
  Node far(rendezvous, "far");
  far.Join(2, 3);
  near.Join(1, 3);
  CHECK(near.heard.empty());
  far.Join(0, 3);
  REQUIRE(near.heard.size() == 1);
  CHECK(near.heard[0].plan().ranks(1).node() == "near");

  far.SayReady();
  CHECK(far.heard.size() == 1);
  near.SayReady();
  CHECK(far.heard.back().has_connect());

  far.Leave(0);
  near.Leave(1);
  CHECK(far.heard.back().raise().rank() == 1);
  far.Leave(2);
  CHECK(near.heard.back().end() == "it has been destroyed");
}

TEST_CASE("ranks that do not fit together end the group, and a late node hears why") {
  auto cause_after = [](int rank, int size) {
    const std::shared_ptr<Rendezvous> rendezvous = NewRendezvous();
    Node early(rendezvous, "n");
    early.Join(0, 3);
    early.Join(rank, size);
    Node late(rendezvous, "late");
    REQUIRE(late.heard.size() == 1);
    return late.heard[0].end();
  };
  CHECK(cause_after(0, 3).ends_with("has the same rank as rank 0 (actor 'a', node n)"));
  CHECK(cause_after(1, 2).ends_with("gives its size as 2, but rank 0 (actor 'a', node n) gives 3"));
  CHECK(cause_after(3, 3).ends_with("must be above the rank, and at most 256"));
  CHECK(cause_after(1, 257).ends_with("must be above the rank, and at most 256"));
}

TEST_CASE("a node that goes away ends the group once") {
  const std::shared_ptr<Rendezvous> rendezvous = NewRendezvous();
  Node near(rendezvous, "near");
  {
    Node far(rendezvous, "far");
    far.Join(1, 3);
    far.Join(2, 3);
  }
  near.Join(0, 3);
  REQUIRE(near.heard.size() == 1);
  CHECK(near.heard[0].end() == "rank 1 (actor 'a', node far) has been lost with its node");
}

}  // namespace
}  // namespace daglane::daemon
