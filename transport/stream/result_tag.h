// Says which request a result is for, on a connection whose results may overtake each other. A
// result with no tag is for the oldest request that has none.
#pragma once

#include <array>
#include <cstring>
#include <optional>
#include <set>

#include "core/value/ticketed_value.h"

namespace daglane::stream {

// It goes where a graph's value has its ticket.
struct ResultTag {
  // Takes it off a value that has one.
  static std::optional<ResultTag> TakeFrom(Value& value) {
    if (!HasTicket(value)) return std::nullopt;
    const Value bytes = TakeTicket(value);
    Words words{};
    std::memcpy(words.data(), bytes.AsBytes().data(),
                std::min(bytes.AsBytes().size(), sizeof words));
    return ResultTag{words[0], words[1] != 0};
  }

  // Both may throw std::bad_alloc.
  Value ToValue() const {
    const Words words = {request, is_item ? 1U : 0U};
    const std::string_view bytes(reinterpret_cast<const char*>(words.data()), sizeof words);
    return WithPythonType(Value::Bytes(bytes), PythonType::kTicket);
  }
  Value On(Value value) const { return WithTicket(std::move(value), ToValue()); }

  // Counted from the connection's first.
  uint64_t request = 0;
  // It is an item of the request's stream, and more will follow.
  bool is_item = false;

 private:
  using Words = std::array<uint64_t, 2>;
};

// Which of a connection's requests have no result yet. One that lags far behind costs no more than
// any other.
class Unanswered {
 public:
  bool empty() const { return first_ == end_ && overtaken_.empty(); }
  // If it is empty, this is the number of the next request.
  uint64_t oldest() const { return overtaken_.empty() ? first_ : *overtaken_.begin(); }
  // One more than the latest request that has a result.
  uint64_t answered_up_to() const { return first_; }

  // Returns the new request's number.
  uint64_t Add() { return end_++; }

  // False if it is not one of them.
  bool Remove(uint64_t request) {
    if (request < first_) return overtaken_.erase(request) != 0;
    if (request >= end_) return false;
    while (first_ < request) overtaken_.insert(overtaken_.end(), first_++);
    ++first_;
    return true;
  }

 private:
  // They are those in the set, and those from `first_` up to `end_`.
  std::set<uint64_t> overtaken_;
  uint64_t first_ = 0;
  uint64_t end_ = 0;
};

}  // namespace daglane::stream
