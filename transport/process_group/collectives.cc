#include "transport/process_group/collectives.h"

#include <algorithm>
#include <ranges>

#include "core/base/status.h"
#include "core/value/error_value.h"
#include "transport/collective/algorithms.h"

namespace daglane::group {
namespace {

// The parts of what a rank says in the second round of an exchange. Each is by rank.
constexpr size_t kBytesSent = 0;
constexpr size_t kTypesSent = 1;
constexpr size_t kTypesExpected = 2;
constexpr size_t kNumManifestParts = 3;

Tensor Flat(const Tensor& tensor) {
  return Tensor::View(BytesOf(tensor), tensor.dtype(),
                      {static_cast<int64_t>(tensor.num_elements())});
}

Value TypesOf(std::span<const Value> tensors) {
  return Value::Container(Value::Kind::kList, tensors.size(), [&](size_t i) {
    return Value(tensors[i].is_null() ? "nothing" : ValueType::Of(tensors[i]).ToString());
  });
}

bool IsManifest(const Value& manifest, size_t size) {
  return manifest.kind() == Value::Kind::kList && manifest.size() == kNumManifestParts &&
         manifest[kBytesSent].is_tensor() &&
         manifest[kBytesSent].raw().word == size * sizeof(int64_t) &&
         manifest[kTypesSent].size() == size && manifest[kTypesExpected].size() == size;
}

}  // namespace

Collectives::Collectives(RankContext& context, Lane& lane)
    : context_(context), waiter_(lane.waiter), peers_(lane.peers), headers_(context.size()) {
  peers_.WaitWith([this](absl::FunctionRef<bool()> ready, int rank) {
    Await(ready, [rank] { return std::vector(rank == PeerChannels::kAnyReader ? 0 : 1, rank); });
  });
}

void Collectives::Await(absl::FunctionRef<bool()> ready,
                        absl::FunctionRef<std::vector<int>()> awaited) {
  if (!deadline_) deadline_ = DeadlineIn(operation_->timeout_seconds);
  auto describe = [&] {
    return absl::StrCat(operation_->name, " waits for ", context_.Who(awaited()));
  };
  if (!context_.Await([&](Deadline until) { return waiter_.Wait(ready, until); }, describe,
                      *deadline_))
    context_.TimeOut(describe(), operation_->timeout_seconds).IgnoreError();
}

absl::Status Collectives::Run(const Operation& operation, const Collective& collective,
                              const Tensor& in, const Tensor& out) {
  // The algorithms can work in place where a rank's input already lies at its place in the output.
  const size_t place = collective.joins() ? context_.rank() * in.num_bytes() : 0;
  const bool is_in_place = !collective.splits() && BytesOf(in) == BytesOf(out) + place;
  const Tensor input = is_in_place || !Overlap(in, out) ? in : in.Clone();
  RETURN_IF_ERROR(Agree(operation, collective, input));
  return Finish(RunAgreed(peers_, headers_, collective, Flat(input), Flat(out)));
}

absl::Status Collectives::RunExchange(const Operation& operation, int root,
                                      std::vector<Value> sends, std::span<const Value> receives) {
  for (Value& sent : sends) {
    auto overlaps = [&](const Value& received) {
      return received.is_tensor() && Overlap(sent, received);
    };
    if (sent.is_tensor() && std::ranges::any_of(receives, overlaps)) sent = sent.AsTensor().Clone();
  }
  RETURN_IF_ERROR(Agree(operation, {.op = CollectiveOp::kAllToAll, .root = root},
                        Tensor::Empty(DType::kUInt8, {0})));
  if (operation.variant == Variant::kBarrier) return Finish(absl::OkStatus());
  const absl::StatusOr<std::vector<Value>> manifests = AgreeOnTypes(sends, receives);
  if (!manifests.ok()) return Finish(manifests.status());
  Exchange exchange{.sends = sends,
                    .receives = receives,
                    .is_shared = operation.variant == Variant::kAllGatherList};
  for (const Value& manifest : *manifests)
    exchange.bytes.emplace_back(reinterpret_cast<const int64_t*>(BytesOf(manifest[kBytesSent])),
                                sends.size());
  return Finish(group::RunExchange(peers_, exchange));
}

absl::Status Collectives::Finish(const absl::Status& outcome) {
  std::ranges::fill(headers_, Value());
  return outcome.ok() || peers_.status().ok() ? outcome : context_.Fail(outcome);
}

absl::Status Collectives::Agree(const Operation& operation, const Collective& collective,
                                const Tensor& in) {
  operation_ = &operation;
  deadline_.reset();
  headers_[context_.rank()] =
      OpHeader::Make(collective, in, {.variant = operation.variant, .stamp = operation.turn.stamp});
  const absl::Status gathered = GatherHeaders(operation.turn);
  context_.raises().EndAgreement(gathered.ok());
  if (!gathered.ok()) return peers_.status().ok() ? gathered : context_.Fail(gathered);
  absl::Status agreed = CompareStamps();
  if (agreed.ok()) agreed = CompareHeaders(headers_, context_.actors());
  return agreed.ok() ? agreed : Finish(agreed);
}

// It takes headers while it waits for room for its own, since the other ranks may be waiting for
// room behind headers that it has yet to drop.
absl::Status Collectives::GatherHeaders(const Turn& turn) {
  const RaiseLog& raises = context_.raises();
  auto is_missing = [&](int rank) { return headers_[rank].is_null(); };
  for (bool has_posted = false;;) {
    RETURN_IF_ERROR(peers_.status());
    const uint64_t version = raises.version();
    if (const auto obstacle = version != 0 ? raises.ObstacleToCollective(turn) : std::nullopt)
      return context_.Fail(*obstacle);
    if (!has_posted && peers_.CanPostToAll()) {
      RETURN_IF_ERROR(peers_.PostToAll(headers_[context_.rank()]));
      has_posted = true;
    }
    ASSIGN_OR_RETURN(const bool is_complete, TakeHeaders(turn));
    if (raises.version() != version) continue;
    if (has_posted && is_complete) return absl::OkStatus();
    auto has_changed = [&] {
      for (int rank = 0; rank < context_.size(); ++rank) {
        if (is_missing(rank) && peers_.CanTake(rank)) return true;
      }
      return (!has_posted && peers_.CanPostToAll()) || raises.version() != version ||
             peers_.is_broken();
    };
    Await(has_changed, [&] {
      auto missing = std::views::iota(0, context_.size()) | std::views::filter(is_missing);
      return std::vector(missing.begin(), missing.end());
    });
  }
}

absl::StatusOr<bool> Collectives::TakeHeaders(const Turn& turn) {
  const RaiseLog& raises = context_.raises();
  auto is_stale = [&](const Value& header) {
    const ExecutionId execution = OpHeader(header).stamp().execution;
    return execution != turn.stamp.execution && raises.HasFailed(execution);
  };
  bool is_complete = true;
  for (int rank = 0; rank < context_.size(); ++rank) {
    Value& header = headers_[rank];
    while (header.is_null() || is_stale(header)) {
      header = {};
      if (!peers_.CanTake(rank)) break;
      ASSIGN_OR_RETURN(header, peers_.Take(rank));
      if (!OpHeader(header).IsWellFormed())
        return peers_.Break(IsError(header) ? ToStatus(header)
                                            : absl::InternalError("a header arrived damaged"));
    }
    is_complete =
        is_complete && !header.is_null() && raises.HasHeardOf(rank, OpHeader(header).stamp());
  }
  return is_complete;
}

absl::Status Collectives::CompareStamps() const {
  const Stamp& own = OpHeader(headers_[context_.rank()]).stamp();
  for (int rank = 0; rank < context_.size(); ++rank)
    RETURN_IF_ERROR(context_.CheckPairing(own, rank, OpHeader(headers_[rank]).stamp()));
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Value>> Collectives::AgreeOnTypes(std::span<const Value> sends,
                                                             std::span<const Value> receives) {
  const int size = context_.size();
  std::vector<int64_t> bytes;
  for (const Value& sent : sends)
    bytes.push_back(sent.is_null() ? 0 : static_cast<int64_t>(sent.raw().word));
  std::vector<Value> manifests(
      size, Value::List({Tensor::Of(bytes, {size}), TypesOf(sends), TypesOf(receives)}));
  RETURN_IF_ERROR(peers_.PostToAll(manifests[0]));
  for (int rank = 0; rank < size; ++rank) {
    if (rank == context_.rank()) continue;
    ASSIGN_OR_RETURN(manifests[rank], peers_.Take(rank));
    if (!IsManifest(manifests[rank], size))
      return peers_.Break(absl::InternalError("the ranks are out of step"));
  }
  for (int from = 0; from < size; ++from) {
    for (int to = 0; to < size; ++to) {
      const std::string_view sent = manifests[from][kTypesSent][to].AsString();
      const std::string_view expected = manifests[to][kTypesExpected][from].AsString();
      if (sent == expected) continue;
      return BadArgument(NameOfRank(from, context_.actors()), " sends ", sent, " to ",
                         NameOfRank(to, context_.actors()), ", which expects ", expected);
    }
  }
  return manifests;
}

}  // namespace daglane::group
