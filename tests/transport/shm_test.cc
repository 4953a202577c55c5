#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cstring>

#include "core/value/error_value.h"
#include "tests/support/status.h"
#include "tests/support/values.h"
#include "tests/transport/rig.h"
#include "transport/shm/reader.h"
#include "transport/shm/writer.h"

namespace daglane::testing {
namespace {

using Role = shm::Segment::Role;

constexpr int64_t kMiB = 1 << 20;

class ShmRig final : public Rig {
 public:
  explicit ShmRig(const RigOptions& options, uint64_t slot_bytes = 4096)
      : doorbells_(options.doorbells),
        file_(Must(shm::CreateChannelFile({static_cast<uint32_t>(options.num_readers),
                                           static_cast<uint32_t>(options.depth), slot_bytes}))) {
    while (std::ssize(doorbells_) <= options.num_readers)
      doorbells_.push_back(Must(Doorbell::Create()));
    if (options.threaded) shared_ = Map(Role::kWriter);
  }

  std::unique_ptr<ChannelWriter> OpenWriter() override {
    return shm::MakeWriter(Map(Role::kWriter), {doorbells_.begin() + 1, doorbells_.end()});
  }
  std::unique_ptr<ChannelReader> OpenReader(int index) override {
    return shm::MakeReader(Map(Role::kReader), index, doorbells_[0]);
  }

  std::shared_ptr<shm::Segment> Map(Role role) const {
    return shared_ ? shared_ : shm::Segment::Open(UniqueFd(dup(file_.get())), role).value();
  }

  int fd() const { return file_.get(); }

  int64_t MiBInUse() const {
    struct stat facts{};
    fstat(fd(), &facts);
    return facts.st_blocks * 512 / kMiB;
  }

 private:
  std::vector<std::shared_ptr<Doorbell>> doorbells_;
  UniqueFd file_;
  std::shared_ptr<shm::Segment> shared_;
};

void Write(ChannelWriter& writer, Value value) {
  REQUIRE(writer.Writable());
  Must(writer.Write(std::move(value)));
}

TEST_CASE("a borrowed tensor reaches its reader with no copy") {
  ShmRig rig({.threaded = true});
  const auto writer = rig.OpenWriter();
  const auto reader = rig.OpenReader(0);
  for (int i = 0; i < 10; ++i) {
    Value tensor = writer->Borrow(DType::kFloat32, {100, 100});
    const void* memory = tensor.raw().data;
    REQUIRE(memory != nullptr);
    Write(*writer, std::move(tensor));
    CHECK(reader->Read().raw().data == memory);
  }
}

TEST_CASE("slots are reserved at once, and the file cannot be shrunk") {
  const ShmRig rig({.depth = 4}, 2 * kMiB);
  CHECK(rig.MiBInUse() == 8);
  CHECK(ftruncate(rig.fd(), 0) == -1);
}

TEST_CASE("a slot that grows frees its old memory") {
  ShmRig rig({.depth = 1}, 4 * kMiB);
  const auto writer = rig.OpenWriter();
  const auto reader = rig.OpenReader(0);
  for (int64_t size = kMiB; size <= 16 * kMiB; size += kMiB / 4) {
    Write(*writer, Filled(size, 1));
    REQUIRE(IsFilled(reader->Read(), size, 1));
    REQUIRE(rig.MiBInUse() <= std::max<int64_t>(4, size * 3 / 2 / kMiB));
  }
}

TEST_CASE("a value that is kept after its channel closes holds only its own slot") {
  ShmRig rig({.depth = 8}, 2 * kMiB);
  Value kept;
  {
    const auto writer = rig.OpenWriter();
    const auto reader = rig.OpenReader(0);
    for (int i = 0; i < 5; ++i) Write(*writer, Filled(kMiB, i));
    kept = reader->Read();
  }
  CHECK(rig.MiBInUse() == 2);
  CHECK(IsFilled(kept, kMiB, 0));
  kept = {};
  CHECK(rig.MiBInUse() == 0);
}

TEST_CASE("views that several readers share are mapped read-only") {
  ShmRig rig({.num_readers = 2});
  const auto writer = rig.OpenWriter();
  const auto reader = rig.OpenReader(0);
  Write(*writer, Filled(1000, 1));
  const Value view = reader->Read();
  // The kernel writes on this process's behalf, and so reports what would be a crash.
  const UniqueFd zeros(open("/dev/zero", O_RDONLY | O_CLOEXEC));
  CHECK(read(zeros.get(), view.raw().data, 1) == -1);
  CHECK(errno == EFAULT);
}

TEST_CASE("a value too large for memory fails alone") {
  ShmRig rig({});
  const auto writer = rig.OpenWriter();
  const auto reader = rig.OpenReader(0);
  const uint8_t one = 1;
  REQUIRE(writer->Writable());
  CHECK_THAT(Complaint(writer->Write(Tensor::View(&one, DType::kUInt8, {int64_t{1} << 50}, {0}))),
             ContainsSubstring("over the limit"));
  CHECK_FALSE(reader->Readable());
  Write(*writer, 5);
  CHECK(reader->Read().AsInt() == 5);
}

TEST_CASE("lengths and offsets that another process wrote are checked") {
  const std::vector<shm::SlotReference> references = {
      {.slot = 1000, .size = 8},
      {.slot = 0, .size = 5000},
      {.slot = 0, .size = 8, .grown_bytes = uint64_t{1} << 60}};
  for (const shm::SlotReference& reference : references) {
    ShmRig rig({});
    const auto reader = rig.OpenReader(0);
    const auto segment = rig.Map(Role::kWriter);
    std::memcpy(segment->entry(0).payload.data(), &reference, sizeof reference);
    segment->entry(0).size = shm::Entry::kInSlot;
    segment->entry(0).sequence = 1;
    segment->entry(1).size = 100'000;
    segment->entry(1).sequence = 2;
    CHECK_THAT(Complaint(ToStatus(reader->Read())), ContainsSubstring("damaged"));
    CHECK_THAT(Complaint(ToStatus(reader->Read())), ContainsSubstring("damaged"));
  }
  const ShmRig rig({});
  rig.Map(Role::kWriter)->header().geometry.depth = 500;
  CHECK(Complaint(shm::Segment::Open(UniqueFd(dup(rig.fd())), Role::kReader)) ==
        "a channel's header is damaged");
}

}  // namespace

std::unique_ptr<Rig> MakeRig(const RigOptions& options) {
  return std::make_unique<ShmRig>(options);
}

}  // namespace daglane::testing
