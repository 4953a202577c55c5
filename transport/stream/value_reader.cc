#include "transport/stream/value_reader.h"

#include <algorithm>
#include <cstring>

#include "core/base/text.h"
#include "core/value/error_value.h"
#include "core/value/wire_codec.h"
#include "transport/stream/value_writer.h"
#include "transport/tcp/wire.h"

namespace daglane::stream {

std::optional<Value> ValueReader::Receive() {
  while (large_size_ == 0) {
    if (DecodeBuffered()) return TakeDecoded();
    if (large_size_ != 0) break;
    if (start_ != 0) std::memmove(buffer_.data(), buffer_.data() + start_, end_ - start_);
    end_ -= std::exchange(start_, 0);
    const size_t count = Read(std::span(buffer_).subspan(end_));
    if (count == 0) return std::nullopt;
    end_ += count;
  }
  return ContinueLarge() ? std::optional(TakeDecoded()) : std::nullopt;
}

bool ValueReader::DecodeBuffered() {
  tcp::FrameSize size = 0;
  if (end_ - start_ < sizeof size) return false;
  std::memcpy(&size, &buffer_[start_], sizeof size);
  if (size % 8 != 0) {
    // Nothing after a damaged size can be read.
    ended_ = true;
    return false;
  }
  const std::span<const std::byte> arrived =
      std::span(buffer_).first(end_).subspan(start_ + sizeof size);
  if (size <= arrived.size()) {
    decoded_ = ValueOrError(Decode(arrived.first(size), nullptr));
    start_ += sizeof size + size;
    return true;
  }
  if (size <= buffer_.size() - sizeof size) return false;
  large_ = detail::Handle(daglane_allocate(size));
  if (large_) std::ranges::copy(arrived, detail::Payload<std::byte>(large_.get()));
  large_size_ = size;
  large_missing_ = size - arrived.size();
  start_ = end_ = 0;
  return false;
}

bool ValueReader::ContinueLarge() {
  const std::span whole(large_ ? detail::Payload<std::byte>(large_.get()) : nullptr,
                        large_ ? large_size_ : 0);
  for (size_t moved = 0; large_missing_ != 0;) {
    if (moved >= kLargestTurn) return doorbell_->RingAll(), false;
    const size_t count =
        Read(large_ ? whole.last(large_missing_)
                    : std::span(buffer_).first(std::min(large_missing_, buffer_.size())));
    if (count == 0) return false;
    large_missing_ -= count;
    moved += count;
  }
  decoded_ = large_ ? ValueOrError(Decode(whole, large_.get()))
                    : PackError({ErrorCode::kCapacity,
                                 "there is no memory for a value of " + FormatBytes(large_size_)});
  large_ = {};
  large_size_ = 0;
  return true;
}

size_t ValueReader::Read(std::span<std::byte> into) {
  const std::optional<size_t> count = ended_ ? std::nullopt : stream_.Read(into);
  ended_ = !count;
  return count.value_or(0);
}

}  // namespace daglane::stream
