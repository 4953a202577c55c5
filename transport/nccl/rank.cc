#include "transport/nccl/rank.h"

#include <array>
#include <bit>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_split.h"
#include "transport/nccl/channel.h"

namespace daglane::nccl {
namespace {

// How long a process with a GPU may take to exit, and its daemon to say so.
constexpr std::chrono::seconds kSlowestExit(10);

}  // namespace

Rank::~Rank() {
  if (last_write_) last_write_->Wait().IgnoreError();
}

absl::Status Rank::ToStatus(ncclResult_t result) const {
  if (IsUnderWay(result)) return absl::OkStatus();
  const std::string_view detail = api_.get_last_error(nullptr);
  return absl::InternalError(absl::StrCat("NCCL failed: ", api_.get_error_string(result),
                                          detail.empty() ? "" : ": ", detail));
}

// An invitation is NCCL's ID, then the version of the inviter's NCCL, a space, and its path.
absl::StatusOr<std::string> Rank::Invite() {
  const cuda::InContext in_context;
  ncclUniqueId id{};
  RETURN_IF_ERROR(ToStatus(api_.get_unique_id(&id)));
  return absl::StrCat(std::string_view(id.internal, sizeof id.internal), api_.version, " ",
                      api_.path);
}

absl::StatusOr<std::unique_ptr<TensorSender>> Rank::OpenSender(Route route) {
  if (const std::scoped_lock lock(mutex_); trailer_ == nullptr) {
    ASSIGN_OR_RETURN(trailer_, cuda::PinnedMapping::Create(sizeof(Trailer)));
    trailer_->As<Trailer>().key = key_;
  }
  routes_.emplace(Direction::kSend, route.peer_rank);
  return nccl::OpenSender(*this, route);
}

absl::StatusOr<std::unique_ptr<TensorReceiver>> Rank::OpenReceiver(Route route) {
  routes_.emplace(Direction::kReceive, route.peer_rank);
  return nccl::OpenReceiver(*this, route);
}

absl::Status Rank::Join(std::string_view invitation) {
  ncclUniqueId id{};
  if (invitation.size() < sizeof id.internal)
    return absl::InternalError("a communicator's invitation arrived damaged");
  invitation.copy(id.internal, sizeof id.internal);
  const std::pair<std::string_view, std::string_view> inviter =
      absl::StrSplit(invitation.substr(sizeof id.internal), absl::MaxSplits(' ', 1));
  if (inviter.first != api_.version) {
    return absl::FailedPreconditionError(absl::StrCat(
        "it has NCCL ", api_.version, " from ", api_.path, ", but the first rank has NCCL ",
        inviter.first, " from ", inviter.second,
        ". Every rank needs the same version, so give all the actors one py_executable."));
  }
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  RETURN_IF_ERROR(Complete(
      [&] { return api_.comm_init_rank_config(&communicator_, size_, id, rank_, &config); }));
  return WarmRoutes();
}

// NCCL connects two ranks at their first transfer, and both hosts wait for that.
absl::Status Rank::WarmRoutes() {
  if (routes_.empty()) return absl::OkStatus();
  CUstream stream = cuda::TheDevice().transfer;
  ASSIGN_OR_RETURN(cuda::Buffer bytes, cuda::Buffer::Allocate(routes_.size(), stream));
  const absl::Cleanup free_bytes = [&] { bytes.FreeOn(stream); };
  auto post_all = [&] {
    ncclResult_t result = ncclSuccess;
    for (CUdeviceptr address = bytes.address(); const auto& [direction, peer] : routes_) {
      if (IsUnderWay(result)) result = Post(direction, peer, address++, 1);
    }
    return result;
  };
  RETURN_IF_ERROR(Complete([&] { return Grouped(post_all); }));
  ASSIGN_OR_RETURN(const cuda::Event end, cuda::EndOf(stream));
  return cuda::Poll([&]() -> absl::StatusOr<bool> {
    RETURN_IF_ERROR(CheckNow());
    return end.Passed();
  });
}

int64_t Rank::NextTrailer() const {
  return std::bit_cast<int64_t>(std::array{num_sent_ + 1, key_});
}

absl::Status Rank::Send(int peer, const Slot& slot, size_t bytes) {
  CUstream stream = cuda::TheDevice().transfer;
  const Trailer& trailer = trailer_->As<Trailer>();
  RETURN_IF_ERROR(trailer_->Signal(stream, trailer.number, ++num_sent_));
  if (absl::Status sent = Transfer(Direction::kSend, peer, slot.memory.address(), bytes);
      !sent.ok()) {
    ASSIGN_OR_RETURN(last_write_, cuda::EndOf(stream));
    return sent;
  }
  RETURN_IF_ERROR(slot.transferred.Record(stream));
  return Transfer(Direction::kSend, peer, trailer_->OnDevice(&trailer), sizeof trailer);
}

absl::Status Rank::Receive(int peer, const Slot& slot, size_t bytes, CUdeviceptr trailer) {
  RETURN_IF_ERROR(Transfer(Direction::kReceive, peer, slot.memory.address(), bytes));
  RETURN_IF_ERROR(slot.transferred.Record(cuda::TheDevice().transfer));
  return Transfer(Direction::kReceive, peer, trailer, sizeof(Trailer));
}

absl::Status Rank::Transfer(Direction direction, int peer, CUdeviceptr address, size_t bytes) {
  return Complete([&] { return Post(direction, peer, address, bytes); });
}

ncclResult_t Rank::Post(Direction direction, int peer, CUdeviceptr address, size_t bytes) const {
  void* memory = cuda::PointerTo(address);
  CUstream stream = cuda::TheDevice().transfer;
  return direction == Direction::kSend
             ? api_.send(memory, bytes, ncclUint8, peer, communicator_, stream)
             : api_.recv(memory, bytes, ncclUint8, peer, communicator_, stream);
}

ncclResult_t Rank::Grouped(absl::FunctionRef<ncclResult_t()> post) const {
  if (const ncclResult_t started = api_.group_start(); started != ncclSuccess) return started;
  const ncclResult_t posted = post();
  const ncclResult_t ended = api_.group_end();
  return IsUnderWay(posted) ? ended : posted;
}

absl::Status Rank::Complete(absl::FunctionRef<ncclResult_t()> call) {
  const cuda::InContext in_context;
  {
    const std::scoped_lock lock(mutex_);
    RETURN_IF_ERROR(failure_);
    const ncclResult_t result = call();
    Note(result);
    if (result != ncclInProgress) return failure_;
  }
  return cuda::Poll([this] {
    const std::scoped_lock lock(mutex_);
    return Settled();
  });
}

absl::StatusOr<bool> Rank::Settled() {
  ncclResult_t state = ncclSuccess;
  if (failure_.ok() && communicator_ != nullptr) {
    Note(api_.comm_get_async_error(communicator_, &state));
    Note(state);
  }
  RETURN_IF_ERROR(failure_);
  return state == ncclSuccess;
}

void Rank::Note(ncclResult_t result) {
  if (!failure_.ok()) return;
  failure_ = ToStatus(result);
  if (result == ncclRemoteError || result == ncclSystemError)
    held_until_ = std::chrono::steady_clock::now() + kSlowestExit;
}

absl::Status Rank::CheckNow() {
  const cuda::InContext in_context;
  const std::scoped_lock lock(mutex_);
  return Settled().status();
}

absl::Status Rank::Check() {
  const absl::Status status = CheckNow();
  return IsHeldBack() ? absl::OkStatus() : status;
}

absl::Status Rank::Fail(const absl::Status& cause) {
  const absl::Status failure = MarkFailed(cause);
  cuda::Poll([this] { return !IsHeldBack(); }).IgnoreError();
  return failure;
}

absl::Status Rank::MarkFailed(const absl::Status& cause) {
  const std::scoped_lock lock(mutex_);
  failure_.Update(cause);
  has_failed_ = true;
  if (trailer_ != nullptr) trailer_->As<Trailer>().key = 0;
  // Either this or the watchdog's report may reach the client first, so they say the same.
  return {static_cast<absl::StatusCode>(ErrorCode::kChannelFailed),
          absl::StrCat("the actor lost its communicator: ", failure_.message())};
}

void Rank::Abort() {
  const cuda::InContext in_context;
  MarkFailed(absl::CancelledError("the communicator was aborted")).IgnoreError();
  held_until_ = std::chrono::steady_clock::now();
  // Nobody else touches the communicator from here on.
  if (communicator_ != nullptr) api_.comm_abort(std::exchange(communicator_, nullptr));
}

}  // namespace daglane::nccl
