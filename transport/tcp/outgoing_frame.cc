#include "transport/tcp/outgoing_frame.h"

#include <algorithm>
#include <array>
#include <new>

#include "core/base/large_copy.h"

namespace daglane::tcp {
namespace {

bool MayKeep(const Value& value, daglane_object* owner, Keep keep) {
  if (owner == nullptr || detail::HasFlag(owner, DAGLANE_OBJECT_UNOWNED)) return false;
  return keep == Keep::kOwned || (owner == value.raw().owner && detail::IsUnique(owner));
}

}  // namespace

void OutgoingFrame::Pack(Value value, Keep keep) {
  value_ = std::move(value);
  EncodeInPieces(value_, pieces_);
  const std::span<const std::byte> rest = pieces_.rest;
  size_ = rest.size();
  spans_.assign({{std::as_bytes(std::span(&size_, 1))}});
  next_ = 0;
  size_t offset = 0;
  size_t borrowed_bytes = 0;
  for (const Pieces::Gap& gap : pieces_.gaps) {
    spans_.push_back({rest.subspan(offset, gap.offset - offset)});
    spans_.push_back({gap.bytes, !MayKeep(value_, gap.owner, keep)});
    offset = gap.offset;
    size_ += gap.bytes.size();
    if (spans_.back().borrowed) borrowed_bytes += gap.bytes.size();
  }
  spans_.push_back({rest.subspan(offset)});
  if (borrowed_bytes == 0) return;
  spill_ = detail::Handle(daglane_allocate(borrowed_bytes));
  if (!spill_) throw std::bad_alloc();
}

bool OutgoingFrame::Send(Socket& socket) {
  while (!sent()) {
    std::array<iovec, 16> batch{};
    const size_t num_pieces = Gather(batch);
    const size_t batch_end = next_ + num_pieces;
    const ssize_t count = socket.Send(std::span(batch).first(num_pieces));
    if (count <= 0) return StillOpen(count);
    Advance(count);
    // The socket is full.
    if (next_ < batch_end) break;
  }
  return true;
}

size_t OutgoingFrame::Gather(std::span<iovec> batch) const {
  const size_t count = std::min(batch.size(), spans_.size() - next_);
  for (size_t i = 0; i < count; ++i) {
    const std::span<const std::byte> bytes = spans_[next_ + i].bytes;
    batch[i] = {const_cast<std::byte*>(bytes.data()), bytes.size()};
  }
  return count;
}

size_t OutgoingFrame::Advance(size_t count) {
  for (; !sent() && spans_[next_].bytes.size() <= count; ++next_)
    count -= spans_[next_].bytes.size();
  if (sent()) return count;
  spans_[next_].bytes = spans_[next_].bytes.subspan(count);
  return 0;
}

void OutgoingFrame::Detach() {
  if (!spill_) return;
  auto* out = detail::Payload<std::byte>(spill_.get());
  bool keeps_any = false;
  for (size_t i = next_; i < spans_.size(); ++i) {
    Span& span = spans_[i];
    // After the size, the rest and the gaps take turns.
    keeps_any |= i != 0 && i % 2 == 0 && !span.borrowed;
    if (!span.borrowed) continue;
    CopyBytes(out, span.bytes.data(), span.bytes.size());
    span.bytes = {out, span.bytes.size()};
    out += span.bytes.size();
  }
  if (!keeps_any) value_ = {};
}

void OutgoingFrame::Clear() {
  value_ = {};
  spill_ = {};
}

}  // namespace daglane::tcp
