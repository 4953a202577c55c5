// The first byte says in what pieces the rest comes off the socket. However it is split, a reader
// gets one value or error for each whole frame.
#include <sys/socket.h>

#include <array>
#include <cstring>

#include "absl/log/check.h"
#include "tests/fuzz/target.h"
#include "transport/shm/reader.h"
#include "transport/tcp/reader.h"

namespace daglane {
namespace {

size_t CountFrames(std::span<const uint8_t> bytes) {
  size_t count = 0;
  for (tcp::FrameSize size = 0; bytes.size() >= sizeof size; ++count) {
    std::memcpy(&size, bytes.data(), sizeof size);
    if (size > bytes.size() - sizeof size) break;
    bytes = bytes.subspan(sizeof size + size);
  }
  return count;
}

size_t CountValues(std::span<const uint8_t> bytes, size_t piece) {
  using Role = shm::Segment::Role;
  static const auto kBudget = ShmBudget::Create(1 << 20).value();
  static const auto kDoorbell = Doorbell::Create().value();
  const Account account{kBudget, kBudget->OpenAccount().value()};
  const UniqueFd file = shm::CreateChannelFile({.depth = 2}, account).value();
  auto map = [&](Role role) {
    return shm::Segment::Open(DuplicateFd(file.get()).value(), role, account).value();
  };
  std::array<int, 2> ends{};
  CHECK_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
  const UniqueFd far(ends[0]);
  // The progress thread is not started, so this thread does all the reading.
  const auto reader = tcp::MakeReader(
      std::make_unique<tcp::Socket>(UniqueFd(ends[1])), shm::MakeWriter(map(Role::kWriter), {}),
      shm::MakeReader(map(Role::kReader), 0, kDoorbell), {.depth = 2, .flow = tcp::Flow::kFree},
      std::make_shared<tcp::ProgressGroup>(kDoorbell));
  size_t count = 0;
  for (; !bytes.empty(); bytes = bytes.subspan(piece)) {
    piece = std::min(piece, bytes.size());
    CHECK(WriteAll(far.get(), {reinterpret_cast<const char*>(bytes.data()), piece}));
    for (; reader->Readable(); ++count) reader->Read();
  }
  kBudget->CloseAccount(account.id);
  return count;
}

}  // namespace
}  // namespace daglane

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size == 0) return 0;
  const std::span bytes(data + 1, size - 1);
  CHECK_EQ(daglane::CountValues(bytes, 1 + (size_t{data[0]} * data[0])),
           daglane::CountFrames(bytes));
  return 0;
}
