#include "transport/ipc/shm_budget.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "core/base/status.h"
#include "core/base/text.h"

namespace daglane {
namespace {

constexpr uint32_t kMostAccounts = 1 << 14;
constexpr int kByteBits = 48;
constexpr uint64_t kByteMask = (uint64_t{1} << kByteBits) - 1;

}  // namespace

// Above its bytes, a word counts how often it has been opened or closed, so it is open when that is
// odd. An account's number is that count and the word's position.
struct ShmBudget::State {
  uint64_t limit;
  std::atomic<uint32_t> ever_used;
  std::array<std::atomic<uint64_t>, kMostAccounts> words;
};

absl::StatusOr<std::shared_ptr<ShmBudget>> ShmBudget::Create(uint64_t limit) {
  ASSIGN_OR_RETURN(UniqueFd file, CreateSharedFile("daglane-budget", sizeof(State)));
  RETURN_IF_ERROR(ReserveShared(file.get(), 0, sizeof(State)));
  ASSIGN_OR_RETURN(std::shared_ptr<ShmBudget> budget, Open(file));
  budget->file_ = std::move(file);
  budget->state().limit = std::min(limit, kByteMask / 4);
  return budget;
}

absl::StatusOr<std::shared_ptr<ShmBudget>> ShmBudget::Open(const UniqueFd& file) {
  ASSIGN_OR_RETURN(Mapping mapping,
                   Mapping::Create(file.get(), 0, sizeof(State), Mapping::Access::kReadWrite,
                                   Mapping::Pages::kOnUse));
  return std::shared_ptr<ShmBudget>(new ShmBudget(std::move(mapping)));
}

absl::StatusOr<uint32_t> ShmBudget::OpenAccount() {
  const std::scoped_lock lock(mutex_);
  for (uint32_t index = 0; index < kMostAccounts; ++index) {
    std::atomic<uint64_t>& word = state().words[index];
    if ((word >> kByteBits) % 2 != 0) continue;
    state().ever_used = std::max(state().ever_used.load(), index + 1);
    return (static_cast<uint32_t>((word += kByteMask + 1) >> kByteBits) * kMostAccounts) + index;
  }
  return absl::ResourceExhaustedError(
      absl::StrCat("a node can run at most ", kMostAccounts, " graphs at once."));
}

void ShmBudget::CloseAccount(uint32_t account) {
  state().words[account % kMostAccounts] = uint64_t{(account / kMostAccounts) + 1} << kByteBits;
}

uint64_t ShmBudget::limit() const { return state().limit; }

uint64_t ShmBudget::used() const {
  uint64_t total = 0;
  for (uint32_t index = std::min(state().ever_used.load(), kMostAccounts); index-- > 0;)
    total += state().words[index] & kByteMask;
  return total;
}

absl::Status ShmBudget::Charge(uint32_t account, uint64_t bytes) {
  auto fits = [&] { return bytes <= limit() && used() + bytes <= limit(); };
  // Looking first keeps a hopeless request from failing others for as long as it is counted.
  if (fits()) {
    Add(account, bytes);
    if (used() <= limit()) return absl::OkStatus();
    Refund(account, bytes);
  }
  return absl::ResourceExhaustedError(absl::StrCat(
      "cannot have ", FormatBytes(bytes), " more of shared memory, as this node's channels use ",
      FormatBytes(used()), " of its budget of ", FormatBytes(limit()),
      ". Lower max_inflight, tear a graph down, or raise daglaned's --shm-budget"));
}

void ShmBudget::Add(uint32_t account, uint64_t bytes) {
  std::atomic<uint64_t>& word = state().words[account % kMostAccounts];
  uint64_t now = word;
  while (now >> kByteBits == account / kMostAccounts &&
         !word.compare_exchange_weak(now, now + bytes)) {
  }
}

}  // namespace daglane
