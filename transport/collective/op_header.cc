#include "transport/collective/op_header.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace daglane::group {
namespace {

// Above this, reading every rank's whole input costs more than another round does.
constexpr size_t kLargestEnclosed = 4096;

constexpr std::array<std::string_view, 7> kVariantNames = {
    "", "reduce", "barrier", "gather", "scatter", "all_gather into a list", "all_to_all"};

uint32_t RouteOf(const Collective& collective) {
  auto route = static_cast<uint32_t>(collective.root);
  for (const int source : collective.sources)
    route = (route * 1'000'003) + static_cast<uint32_t>(source + 1);
  return route;
}

}  // namespace

Value OpHeader::Make(const Collective& collective, const Tensor& in, const Options& options) {
  auto axis = [&](int64_t dim) { return static_cast<uint8_t>(dim < 0 ? dim + in.rank() : dim); };
  const bool encloses = !in.on_gpu() && in.num_bytes() <= kLargestEnclosed;
  const size_t start = sizeof(Head) + in.shape().size_bytes();
  Value message =
      Tensor::Empty(DType::kUInt8, {static_cast<int64_t>(start + (encloses ? in.num_bytes() : 0))});
  // The padding too, as it may leave this machine.
  std::memset(BytesOf(message), 0, sizeof(Head));
  Head& head = *reinterpret_cast<Head*>(BytesOf(message));
  head.terms = {collective.scale,
                RouteOf(collective),
                collective.op,
                options.variant,
                collective.reduce,
                in.dtype(),
                static_cast<uint8_t>(in.rank()),
                axis(collective.split_dim),
                axis(collective.join_dim)};
  head.stamp = options.stamp;
  head.offers_gpu = options.offers_gpu ? 1 : 0;
  head.has_elements = encloses ? 1 : 0;
  std::ranges::copy(in.shape(), reinterpret_cast<int64_t*>(&head + 1));
  if (encloses) in.CopyTo(BytesOf(message) + start);
  return message;
}

bool OpHeader::IsWellFormed() const {
  const size_t size = message_.raw().word;
  if (!message_.is_tensor() || size < sizeof(Head) || size < sizeof(Head) + shape().size_bytes())
    return false;
  const Terms& terms = head().terms;
  const std::optional<size_t> bytes = TensorBytes(terms.dtype, shape());
  return bytes && static_cast<size_t>(terms.op) < kCollectiveNames.size() &&
         static_cast<size_t>(terms.reduce) < kReductionNames.size() &&
         static_cast<size_t>(terms.variant) < kVariantNames.size() &&
         size == sizeof(Head) + shape().size_bytes() + (head().has_elements != 0 ? *bytes : 0);
}

bool OpHeader::Matches(const OpHeader& other) const {
  return head().terms == other.head().terms && std::ranges::equal(shape(), other.shape());
}

std::string OpHeader::ToString() const {
  const Terms& terms = head().terms;
  const Collective kind{.op = terms.op};
  std::string text(terms.variant == Variant::kNone
                       ? kind.name()
                       : kVariantNames[static_cast<size_t>(terms.variant)]);
  const bool is_to_root = terms.variant == Variant::kReduce || terms.variant == Variant::kGather;
  if (is_to_root) absl::StrAppend(&text, " to rank ", terms.route);
  if (terms.variant == Variant::kScatter) absl::StrAppend(&text, " from rank ", terms.route);
  // The ranks compare the types of the other variants later, since those may differ.
  if (terms.variant > Variant::kReduce) return text;
  absl::StrAppend(&text, " of ", Name(terms.dtype), FormatShape(shape()));
  if (kind.reduces())
    absl::StrAppend(&text, " by ", kReductionNames[static_cast<size_t>(terms.reduce)]);
  if (terms.scale != 1) absl::StrAppend(&text, " with scale ", terms.scale);
  if (kind.splits())
    absl::StrAppend(&text, " split on dimension ", static_cast<int>(terms.split_dim));
  if (kind.joins())
    absl::StrAppend(&text, " joined on dimension ", static_cast<int>(terms.join_dim));
  if (terms.op == CollectiveOp::kBroadcast) absl::StrAppend(&text, " from rank ", terms.route);
  if (terms.op == CollectiveOp::kPermute)
    absl::StrAppend(&text, " by pairs with the hash ", terms.route);
  return text;
}

std::byte* OpHeader::elements() const {
  return head().has_elements != 0 ? BytesOf(message_) + sizeof(Head) + shape().size_bytes()
                                  : nullptr;
}

absl::Status CompareHeaders(std::span<const Value> headers, std::span<const std::string> actors) {
  auto match = [&](int a, int b) { return OpHeader(headers[a]).Matches(OpHeader(headers[b])); };
  const int usual = headers.size() > 2 && !match(0, 1) && match(1, 2) ? 1 : 0;
  for (int rank = 0; rank < std::ssize(headers); ++rank) {
    if (match(rank, usual)) continue;
    return BadArgument(NameOfRank(rank, actors), " calls ", OpHeader(headers[rank]).ToString(),
                       ", but ", NameOfRank(usual, actors), " calls ",
                       OpHeader(headers[usual]).ToString());
  }
  return absl::OkStatus();
}

std::string NameOfRank(int rank, std::span<const std::string> actors) {
  return absl::StrCat("rank ", rank, " (actor ", Quote(actors[rank]), ")");
}

}  // namespace daglane::group
