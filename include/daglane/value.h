// What flows through a graph: null, bool, integer, float, string, bytes, tensor, list or map.
#pragma once

#include <daglane/abi.h>
#include <daglane/error.h>
#include <daglane/object.h>

#include <algorithm>
#include <array>
#include <bit>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <limits>
#include <memory>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace daglane {

class Tensor;

// How deep lists and maps may nest, and how many dimensions a tensor may have.
inline constexpr int kMaxDepth = 64;

namespace detail {

// A class that travels as its bytes. That leaves out text, and arrays, pairs and tuples, which
// travel as lists. It also leaves out views, optionals and variants, whose bytes would mislead a
// reader.
template <class T>
concept PlainStruct =
    std::is_class_v<T> && std::is_trivially_copyable_v<T> && !std::ranges::view<T> &&
    !std::is_convertible_v<T, std::string_view> && !std::is_convertible_v<T, std::string> &&
    !requires { std::tuple_size<T>::value; } && !requires(T value) { value.has_value(); } &&
    !requires(T value) { value.valueless_by_exception(); };

}  // namespace detail

// Copying a Value shares its memory, and changing one never changes another. It stays valid for as
// long as it is kept, whatever becomes of the graph that it came from. Any number of threads may
// read one. An accessor for the wrong kind throws.
class Value {
 public:
  // Users never hold a kError: it is how the runtime carries an Error in place of a value.
  enum class Kind : uint8_t {
    kNull,
    kBool,
    kInt,
    kFloat,
    kString,
    kBytes,
    kTensor,
    kList,
    kMap,
    kError,
  };
  using Entry = std::pair<std::string_view, Value>;

  Value() = default;
  template <std::same_as<bool> T>
  Value(T value) : Value(Kind::kBool, value ? 1 : 0) {}
  template <std::integral T>
    requires(!std::same_as<T, bool>)
  Value(T value) : Value(Kind::kInt, static_cast<uint64_t>(value)) {
    if (std::is_unsigned_v<T> && raw_.word > std::numeric_limits<int64_t>::max()) {
      throw Error(ErrorCode::kInvalidArgument, std::to_string(value) + " does not fit in int64");
    }
  }
  template <std::floating_point T>
  Value(T value) : Value(Kind::kFloat, std::bit_cast<uint64_t>(static_cast<double>(value))) {}
  // A string is UTF-8 text. Anything else is Bytes.
  Value(std::string_view text) : Value(Blob(Kind::kString, text)) {}
  Value(const std::string& text) : Value(std::string_view(text)) {}
  Value(const char* text) : Value(std::string_view(text)) {}
  // See Struct. This takes only aggregates, so that no library's class is sent by mistake.
  template <detail::PlainStruct T>
    requires(std::is_aggregate_v<T> && !std::same_as<T, daglane_value> &&
             !requires(T value) { value.operator Value(); })
  Value(const T& value) : Value(Struct(value)) {}

  // The result of a task that did not run. A method may return it too. It is a null, and a task
  // that is given it is skipped in turn.
  static Value Skipped() {
    Value skipped;
    skipped.raw_.flavor = DAGLANE_SKIPPED;
    return skipped;
  }

  static Value Bytes(std::string_view bytes) { return Blob(Kind::kBytes, bytes); }
  // The bytes of a trivially copyable struct. A pointer in one means nothing to another process.
  template <detail::PlainStruct T>
  static Value Struct(const T& value) {
    return Bytes({reinterpret_cast<const char*>(&value), sizeof value});
  }
  static Value List(std::span<const Value> items) {
    return Container(Kind::kList, items.size(), [&](size_t i) { return items[i]; });
  }
  static Value List(std::initializer_list<Value> items) {
    return List(std::span(items.begin(), items.size()));
  }
  // Entries keep their order.
  static Value Map(std::span<const Entry> entries) {
    return Container(Kind::kMap, 2 * entries.size(), [&](size_t i) {
      return i % 2 == 0 ? Value(entries[i / 2].first) : entries[i / 2].second;
    });
  }
  static Value Map(std::initializer_list<Entry> entries) {
    return Map(std::span(entries.begin(), entries.size()));
  }

  Value(const Value& other) : raw_(other.raw_) { detail::Retain(raw_.owner); }
  Value(Value&& other) noexcept : raw_(other.Detach()) {}
  Value& operator=(Value other) noexcept {
    std::swap(raw_, other.raw_);
    return *this;
  }
  ~Value() { detail::Release(raw_.owner); }

  Kind kind() const { return static_cast<Kind>(raw_.kind); }
  bool is_null() const { return kind() == Kind::kNull; }
  bool is_skipped() const { return raw_.flavor >= DAGLANE_SKIPPED; }
  bool is_tensor() const { return kind() == Kind::kTensor; }

  bool AsBool() const { return Expect(Kind::kBool).word != 0; }
  int64_t AsInt() const { return static_cast<int64_t>(Expect(Kind::kInt).word); }
  // Also accepts an integer.
  double AsFloat() const {
    if (kind() == Kind::kInt) return static_cast<double>(AsInt());
    return std::bit_cast<double>(Expect(Kind::kFloat).word);
  }
  std::string_view AsString() const { return Text(Expect(Kind::kString)); }
  std::string_view AsBytes() const { return Text(Expect(Kind::kBytes)); }
  // Throws unless the value is as many bytes as a T has.
  template <detail::PlainStruct T>
  T AsStruct() const {
    std::array<char, sizeof(T)> bytes{};
    if (AsBytes().size() != bytes.size()) {
      throw Error(ErrorCode::kInvalidArgument, "expected a struct of " + std::to_string(sizeof(T)) +
                                                   " bytes, but the value has " +
                                                   std::to_string(raw_.word));
    }
    AsBytes().copy(bytes.data(), bytes.size());
    return std::bit_cast<T>(bytes);
  }
  // Defined in <daglane/tensor.h>.
  inline Tensor AsTensor() const&;
  inline Tensor AsTensor() &&;
  std::span<const Value> AsList() const { return Children(Expect(Kind::kList)); }
  // The keys view the map.
  std::vector<Entry> AsEntries() const {
    const std::span<const Value> children = Children(Expect(Kind::kMap));
    std::vector<Entry> entries;
    for (size_t i = 0; i < children.size(); i += 2)
      entries.emplace_back(children[i].AsString(), children[i + 1]);
    return entries;
  }

  // The number of a list's items or a map's entries.
  size_t size() const { return kind() == Kind::kMap ? raw_.word / 2 : AsList().size(); }
  // A list's item, or the value of a map's entry, by position.
  const Value& operator[](std::integral auto index) const {
    const size_t position = CheckedPosition(static_cast<size_t>(index));
    return Children(raw_)[kind() == Kind::kMap ? (2 * position) + 1 : position];
  }
  // The key of a map's entry, by position.
  std::string_view KeyAt(size_t index) const {
    return Children(Expect(Kind::kMap))[2 * CheckedPosition(index)].AsString();
  }
  // A map's value for `key`, or null.
  const Value* Find(std::string_view key) const {
    const std::span<const Value> children = Children(Expect(Kind::kMap));
    for (size_t i = 0; i < children.size(); i += 2) {
      if (children[i].AsString() == key) return &children[i + 1];
    }
    return nullptr;
  }
  const Value& operator[](std::string_view key) const {
    if (const Value* found = Find(key)) return *found;
    throw Error(ErrorCode::kInvalidArgument, "the map has no key '" + std::string(key) + "'");
  }

  // "an integer", "a tensor" and so on, for messages.
  static constexpr std::string_view Describe(Kind kind) {
    constexpr std::string_view kNames[] = {"null",     "a bool",  "an integer", "a float",
                                           "a string", "bytes",   "a tensor",   "a list",
                                           "a map",    "an error"};
    return kNames[static_cast<size_t>(kind)];
  }

  // The rest is for code that crosses the C ABI. A Value has the layout of a daglane_value.

  const daglane_value& raw() const { return raw_; }
  daglane_value* mutable_raw() { return &raw_; }
  daglane_value Detach() noexcept { return std::exchange(raw_, {}); }
  static Value Adopt(const daglane_value& raw) {
    Value value;
    value.raw_ = raw;
    return value;
  }
  static std::span<const Value> Children(const daglane_value& container) {
    return {static_cast<const Value*>(container.data), container.word};
  }
  // A list, map or error whose children are `make(0)`, `make(1)`, ...
  template <class Make>
  static Value Container(Kind kind, size_t count, Make make) {
    Value result = Owning(kind, count, count * sizeof(Value));
    int depth = 0;
    for (size_t i = 0; i < count; ++i) {
      const Value* child = std::construct_at(static_cast<Value*>(result.raw_.data) + i, make(i));
      ++result.raw_.owner->num_values;
      if (child->kind() >= Kind::kList) depth = std::max<int>(depth, child->raw_.rank);
    }
    if (depth == kMaxDepth) {
      throw Error(ErrorCode::kInvalidArgument, "lists and maps may nest at most 64 deep");
    }
    result.raw_.rank = static_cast<uint8_t>(depth + 1);
    return result;
  }

 protected:
  const daglane_value& Expect(Kind wanted) const {
    if (kind() != wanted) [[unlikely]] {
      ThrowWrongKind(wanted);
    }
    return raw_;
  }

  static Value Owning(Kind kind, uint64_t word, size_t bytes) {
    Value result(kind, word);
    result.raw_.owner = detail::Allocate(bytes);
    result.raw_.data = detail::Payload<void>(result.raw_.owner);
    return result;
  }

 private:
  Value(Kind kind, uint64_t word) {
    raw_.kind = static_cast<uint8_t>(kind);
    raw_.word = word;
  }

  static Value Blob(Kind kind, std::string_view bytes) {
    Value result = Owning(kind, bytes.size(), bytes.size());
    bytes.copy(static_cast<char*>(result.raw_.data), bytes.size());
    return result;
  }

  static std::string_view Text(const daglane_value& raw) {
    return {static_cast<const char*>(raw.data), raw.word};
  }

  size_t CheckedPosition(size_t index) const {
    if (index < size()) return index;
    throw Error(ErrorCode::kInvalidArgument, "position " + std::to_string(index) +
                                                 " is past the end of " + std::to_string(size()));
  }

  [[noreturn]] [[gnu::noinline]] void ThrowWrongKind(Kind wanted) const {
    throw Error(ErrorCode::kInvalidArgument, "expected " + std::string(Describe(wanted)) +
                                                 ", but the value is " +
                                                 std::string(Describe(kind())));
  }

  daglane_value raw_{};
};

static_assert(sizeof(Value) == sizeof(daglane_value));

namespace detail {

// An error travels as a container of ErrorInfo's fields, in order.
inline Value PackError(const ErrorInfo& info) {
  const Value fields[] = {static_cast<int>(info.code),
                          info.message,
                          info.type,
                          info.task,
                          info.actor,
                          info.node,
                          info.traceback,
                          Value::Bytes(info.pickled)};
  return Value::Container(Value::Kind::kError, std::size(fields),
                          [&](size_t i) { return fields[i]; });
}

inline ErrorInfo UnpackError(const Value& error) {
  const std::span<const Value> fields = Value::Children(error.raw());
  auto text = [&](size_t i) { return std::string(fields[i].AsString()); };
  return {static_cast<ErrorCode>(fields[0].AsInt()),
          text(1),
          text(2),
          text(3),
          text(4),
          text(5),
          text(6),
          std::string(fields[7].AsBytes())};
}

// Takes what a function of the C ABI returned, and throws it if it is an error.
inline Value Checked(const daglane_value& returned) {
  Value value = Value::Adopt(returned);
  if (value.kind() == Value::Kind::kError) [[unlikely]] {
    throw Error(UnpackError(value));
  }
  return value;
}

}  // namespace detail
}  // namespace daglane
