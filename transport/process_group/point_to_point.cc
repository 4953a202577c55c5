#include "transport/process_group/point_to_point.h"

#include <algorithm>
#include <cstring>

#include "core/base/status.h"
#include "core/base/thread.h"
#include "core/value/error_value.h"

namespace daglane::group {
namespace {

constexpr size_t kTransferPieceBytes = 256 << 10;
constexpr std::chrono::milliseconds kBackgroundDelay(1);

bool Accepts(const PointToPoint::Transfer& receive, int source) {
  return receive.request.peer == source || receive.request.peer == PointToPoint::kAnySource;
}

bool Fits(const Tensor& tensor, const OpHeader& header) {
  return tensor.dtype() == header.dtype() && std::ranges::equal(tensor.shape(), header.shape());
}

Value HeaderOf(const PointToPoint::Transfer& send) {
  return OpHeader::Make({.op = CollectiveOp::kBroadcast, .root = send.request.tag},
                        send.request.tensor, {.stamp = send.turn.stamp});
}

}  // namespace

PointToPoint::PointToPoint(RankContext& context, Lane& lane)
    : context_(context), waiter_(lane.waiter), channels_(lane.peers), peers_(context.size()) {}

PointToPoint::~PointToPoint() {
  const std::scoped_lock lock(mutex_);
  is_closing_ = true;
  started_.notify_all();
  waiter_.doorbell()->Ring();
}

absl::StatusOr<PointToPoint::TransferPtr> PointToPoint::Start(Request request) {
  const std::scoped_lock lock(mutex_);
  RETURN_IF_ERROR(channels_.status());
  if (!background_.joinable()) {
    ASSIGN_OR_RETURN(background_,
                     StartThread("daglane-send", &PointToPoint::DriveInBackground, this));
  }
  RaiseLog& raises = context_.raises();
  const Turn turn = request.is_send ? raises.BeginSend(request.execution, request.peer)
                                    : raises.Peek(request.execution);
  TransferPtr transfer =
      unfinished_.emplace_back(std::make_shared<Transfer>(std::move(request), turn));
  if (transfer->request.is_send) {
    peers_[transfer->request.peer].sends.push_back(transfer);
  } else {
    unmatched_.push_back(transfer);
  }
  Progress();
  if (is_driven_) waiter_.doorbell()->Ring();
  if (!unfinished_.empty()) started_.notify_one();
  return transfer;
}

std::optional<absl::StatusOr<int>> PointToPoint::Wait(const Transfer& transfer, double seconds,
                                                      bool is_timeout) {
  Lock lock(mutex_);
  auto is_done = [&] { return transfer.outcome.has_value(); };
  auto wait = [&](Deadline deadline) { return Drive(lock, is_done, deadline); };
  if (!is_done()) context_.Await(wait, [&] { return Describe(transfer); }, DeadlineIn(seconds));
  if (!is_done() && is_timeout) {
    context_.TimeOut(Describe(transfer), seconds).IgnoreError();
    Progress();
  }
  if (!transfer.outcome) return std::nullopt;
  return transfer.outcome->ok() ? absl::StatusOr<int>(transfer.request.peer) : *transfer.outcome;
}

bool PointToPoint::Drive(Lock& lock, absl::FunctionRef<bool()> is_done, Deadline until) {
  if (!ended_.wait_until(lock, until, [&] { return is_done() || !is_driven_; })) return false;
  if (is_done()) return true;
  is_driven_ = true;
  auto has_moved = [&] {
    const std::scoped_lock polling(mutex_);
    return Progress() || is_done();
  };
  for (bool is_in_time = true; is_in_time && !is_done();) {
    lock.unlock();
    is_in_time = waiter_.Wait(has_moved, until);
    lock.lock();
  }
  is_driven_ = false;
  ended_.notify_all();
  if (!unfinished_.empty()) started_.notify_one();
  return is_done();
}

void PointToPoint::DriveInBackground() {
  Lock lock(mutex_);
  auto is_idle = [&] { return unfinished_.empty() || is_closing_; };
  while (!is_closing_) {
    started_.wait(lock, [&] { return is_closing_ || (!unfinished_.empty() && !is_driven_); });
    lock.unlock();
    std::this_thread::sleep_for(kBackgroundDelay);
    lock.lock();
    if (!is_driven_) Drive(lock, is_idle, kNever);
  }
}

bool PointToPoint::Progress() {
  if (unfinished_.empty()) return false;
  const size_t num_unfinished = unfinished_.size();
  bool has_moved = false;
  auto advance = [&]() -> absl::Status {
    RETURN_IF_ERROR(Deliver());
    for (int peer = 0; peer < context_.size(); ++peer) {
      ASSIGN_OR_RETURN(const bool has_written, Write(peer));
      ASSIGN_OR_RETURN(const bool has_read, Read(peer));
      has_moved = has_moved || has_written || has_read;
    }
    RETURN_IF_ERROR(Deliver());
    return has_moved ? absl::OkStatus() : CheckUnfinished();
  };
  if (const absl::Status status = channels_.is_broken() ? channels_.status() : advance();
      !status.ok()) {
    const absl::Status cause = context_.Fail(status);
    std::ranges::fill(peers_, Peer());
    unmatched_.clear();
    arrivals_.clear();
    while (!unfinished_.empty()) End(unfinished_.front(), cause);
  }
  return has_moved || unfinished_.size() != num_unfinished;
}

absl::StatusOr<bool> PointToPoint::Write(int peer) {
  std::deque<TransferPtr>& sends = peers_[peer].sends;
  const bool is_own = peer == context_.rank();
  if (sends.empty() || !(is_own || channels_.CanPost(peer))) return false;
  Transfer& send = *sends.front();
  const Tensor& tensor = send.request.tensor;
  if (is_own) {
    arrivals_.push_back({peer, HeaderOf(send), tensor.Clone(), tensor.num_bytes()});
    send.sent = tensor.num_bytes();
  } else if (!send.sent) {
    Value header = HeaderOf(send);
    send.sent = OpHeader(header).elements() != nullptr ? tensor.num_bytes() : 0;
    RETURN_IF_ERROR(channels_.Post(peer, std::move(header)));
  } else {
    const size_t length = std::min(kTransferPieceBytes, tensor.num_bytes() - *send.sent);
    RETURN_IF_ERROR(channels_.Post(peer, Tensor::View(BytesOf(tensor) + *send.sent, DType::kUInt8,
                                                      {static_cast<int64_t>(length)})));
    *send.sent += length;
  }
  if (send.sent == tensor.num_bytes()) {
    End(sends.front(), absl::OkStatus());
    sends.pop_front();
  }
  return true;
}

absl::StatusOr<bool> PointToPoint::Read(int peer) {
  Arrival*& arriving = peers_[peer].arriving;
  const bool is_wanted =
      arriving != nullptr || std::ranges::any_of(unmatched_, [&](const TransferPtr& receive) {
        return Accepts(*receive, peer);
      });
  if (!is_wanted || peer == context_.rank() || !channels_.CanTake(peer)) return false;
  if (arriving == nullptr) {
    ASSIGN_OR_RETURN(Value header, channels_.Take(peer));
    RETURN_IF_ERROR(BeginArrival(peer, std::move(header)));
    arriving = &arrivals_.back();
  } else {
    const size_t length =
        std::min(kTransferPieceBytes, arriving->place.num_bytes() - arriving->filled);
    ASSIGN_OR_RETURN(const Value piece, channels_.Take(peer, length));
    std::memcpy(BytesOf(arriving->place) + arriving->filled, BytesOf(piece), length);
    arriving->filled += length;
  }
  if (arriving->filled == arriving->place.num_bytes()) {
    arriving = nullptr;
    ++peers_[peer].num_arrived;
  }
  return true;
}

absl::Status PointToPoint::BeginArrival(int source, Value header) {
  const OpHeader parsed(header);
  if (!parsed.IsWellFormed())
    return IsError(header) ? ToStatus(header) : absl::InternalError("a header arrived damaged");
  TransferPtr receive = TakeReceive(source, parsed.root());
  const Value place = receive != nullptr && Fits(receive->request.tensor, parsed)
                          ? receive->request.tensor
                          : BorrowOrAllocate(nullptr, parsed.dtype(), parsed.shape());
  if (IsError(place)) return ToStatus(place);
  const size_t enclosed = parsed.elements() != nullptr ? place.raw().word : 0;
  std::copy_n(parsed.elements(), enclosed, BytesOf(place));
  arrivals_.push_back({source, std::move(header), place.AsTensor(), enclosed, std::move(receive)});
  return absl::OkStatus();
}

PointToPoint::TransferPtr PointToPoint::TakeReceive(int source, int tag) {
  const auto found = std::ranges::find_if(unmatched_, [&](const TransferPtr& receive) {
    return Accepts(*receive, source) && receive->request.tag == tag;
  });
  if (found == unmatched_.end()) return nullptr;
  TransferPtr receive = *found;
  unmatched_.erase(found);
  receive->request.peer = source;
  return receive;
}

absl::Status PointToPoint::Deliver() {
  const RaiseLog& raises = context_.raises();
  for (auto next = arrivals_.begin(); next != arrivals_.end();) {
    const auto arrival = next++;
    const OpHeader header(arrival->header);
    if (arrival->receive == nullptr) arrival->receive = TakeReceive(arrival->source, header.root());
    if (arrival->receive == nullptr || arrival->filled != arrival->place.num_bytes() ||
        !raises.HasHeardOf(arrival->source, header.stamp())) {
      continue;
    }
    RETURN_IF_ERROR(
        context_.CheckPairing(arrival->receive->turn.stamp, arrival->source, header.stamp()));
    const Tensor& tensor = arrival->receive->request.tensor;
    absl::Status outcome;
    if (!Fits(tensor, header)) {
      outcome = BadArgument(NameOfRank(arrival->source, context_.actors()), " sends ",
                            ValueType::Of(arrival->place).ToString(), " to ",
                            NameOfRank(context_.rank(), context_.actors()), ", which expects ",
                            ValueType::Of(tensor).ToString());
    } else if (BytesOf(arrival->place) != BytesOf(tensor)) {
      arrival->place.CopyTo(BytesOf(tensor));
    }
    End(arrival->receive, outcome);
    arrivals_.erase(arrival);
  }
  return absl::OkStatus();
}

absl::Status PointToPoint::CheckUnfinished() {
  const RaiseLog& raises = context_.raises();
  if (raises.version() == 0) return absl::OkStatus();
  for (const TransferPtr& transfer : unfinished_) {
    const Request& request = transfer->request;
    // A receive from any source outlives the ranks that have left, until all of them have.
    int num_left = 0;
    for (int peer = 0; peer < context_.size(); ++peer) {
      if (peer == context_.rank() || !Accepts(*transfer, peer)) continue;
      const uint64_t arrived = request.is_send ? ~uint64_t{0} : peers_[peer].num_arrived;
      const std::optional<RaiseLog::Obstacle> obstacle =
          raises.ObstacleToTransfer(transfer->turn, peer, arrived);
      if (!obstacle) continue;
      if (request.peer != kAnySource || !obstacle->has_left || ++num_left == context_.size() - 1)
        return context_.Fail(*obstacle);
    }
  }
  return absl::OkStatus();
}

void PointToPoint::End(const TransferPtr& transfer, absl::Status outcome) {
  transfer->outcome = std::move(outcome);
  unfinished_.remove(transfer);
  ended_.notify_all();
}

std::string PointToPoint::Describe(const Transfer& transfer) const {
  const Request& request = transfer.request;
  return absl::StrCat(
      request.is_send ? "send" : "recv", " waits for ",
      request.peer == kAnySource ? "any rank" : NameOfRank(request.peer, context_.actors()));
}

}  // namespace daglane::group
