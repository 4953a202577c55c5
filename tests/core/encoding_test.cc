// The two forms in which values leave a process.
#include <cstring>
#include <vector>

#include "core/value/error_value.h"
#include "core/value/packed_list.h"
#include "core/value/proto_codec.h"
#include "core/value/ticketed_value.h"
#include "core/value/wire_codec.h"
#include "tests/support/status.h"
#include "tests/support/values.h"

namespace daglane::testing {
namespace {

Tensor Encoded(const Value& value) {
  Tensor buffer = Tensor::Empty(DType::kUInt8, {static_cast<int64_t>(EncodedSize(value))});
  Encode(value, buffer.mutable_data<std::byte>().data());
  return buffer;
}

absl::StatusOr<Value> OverTheWire(const Value& value, const ToProtoOptions& options = {}) {
  v1::Value sent;
  Must(ToProto(value, &sent, options));
  v1::Value received;
  REQUIRE(received.ParseFromString(sent.SerializeAsString()));
  if (options.attachment == nullptr) return FromProto(received);
  std::string bytes(options.attachment->size, '\0');
  for (const Attachment::Part& part : options.attachment->parts) {
    std::memcpy(&bytes[part.offset], part.payload.raw().data, part.payload.raw().word);
  }
  return FromProto(received, Value::Bytes(bytes));
}

TEST_CASE("random values survive the codec, viewed or copied") {
  Random random(1);
  for (int i = 0; i < 1000; ++i) {
    const Value value = RandomValue(random);
    const Tensor buffer = Encoded(value);
    REQUIRE(Show(Must(Decode(buffer.data<std::byte>(), nullptr))) == Show(value));
    const Value viewed = Must(Decode(buffer.data<std::byte>(), buffer.raw().owner));
    REQUIRE(Show(viewed) == Show(value));
    if (viewed.is_tensor()) REQUIRE(reinterpret_cast<uintptr_t>(viewed.raw().data) % 64 == 0);
  }
}

TEST_CASE("a truncated encoding is refused, and a damaged one reads nothing outside itself") {
  Random random(2);
  int refused = 0;
  for (int i = 0; i < 3000; ++i) {
    const Tensor buffer = Encoded(i % 10 == 0 ? PackError({}) : RandomValue(random));
    // A vector of the exact size, so that AddressSanitizer sees any overrun.
    std::vector<std::byte> bytes(buffer.data<std::byte>().begin(), buffer.data<std::byte>().end());
    REQUIRE_FALSE(Decode(std::span(bytes).first(random() % bytes.size()), nullptr).ok());
    bytes[random() % std::min<size_t>(bytes.size(), 64)] = static_cast<std::byte>(random());
    const absl::StatusOr<Value> value = Decode(bytes, nullptr);
    refused += value.ok() ? 0 : 1;
    if (value.ok() && IsError(*value)) REQUIRE_NOTHROW(UnpackError(*value));
  }
  CHECK(refused > 500);
}

TEST_CASE("an encoding that nests too deep is refused") {
  std::vector<uint64_t> words;
  for (int depth = 0; depth < 100'000; ++depth)
    words.insert(words.end(), {static_cast<uint64_t>(Value::Kind::kList), 1});
  words.push_back(0);
  CHECK_FALSE(Decode(std::as_bytes(std::span(words)), nullptr).ok());
}

Value PackedRecords() {
  using enum PackedToken::Kind;
  PackedListWriter writer;
  writer.Put(kList, 2);
  writer.Put(kMap, 1);
  writer.Put(kSharedString, 3, "key");
  writer.Put(kNegativeInt, 299);
  writer.Put(kMap, 1);
  writer.Put(kRepeat, 0);
  writer.Put(kBytes, 2, "ab");
  return std::move(writer).Finish();
}

TEST_CASE("a packed list stands for an ordinary one, in a channel and in Protobuf") {
  const Value ordinary =
      Value::List({Value::Map({{"key", -300}}), Value::Map({{"key", Value::Bytes("ab")}})});
  const Value decoded = Must(Decode(Encoded(PackedRecords()).data<std::byte>(), nullptr));
  CHECK(Show(ExpandPackedLists(Value::List({decoded}))) == Show(Value::List({ordinary})));
  CHECK(Show(Must(OverTheWire(decoded))) == Show(ordinary));
}

TEST_CASE("a truncated packed list is refused, and a damaged one reads nothing outside itself") {
  const std::string whole(PackedRecords().AsBytes());
  auto expand = [](std::string_view bytes) {
    return ExpandPackedLists(WithPythonType(Value::Bytes(bytes), PythonType::kPackedList));
  };
  for (size_t at = 0; at < whole.size(); ++at) {
    CHECK(IsError(expand(whole.substr(0, at))));
    for (int byte = 0; byte < 256; ++byte) {
      std::string damaged = whole;
      damaged[at] = static_cast<char>(byte);
      REQUIRE_FALSE(HasPackedList(expand(damaged)));
    }
  }
}

TEST_CASE("a ticket travels beside any value, even an error or one nested to the limit") {
  const Value ticket = WithPythonType(Value::Bytes(std::string(300, 't')), PythonType::kTicket);
  for (const Value& value : {Nested(64), PackError({ErrorCode::kTaskFailed, "x"}), Value()}) {
    const Value sent = WithTicket(value, ticket);
    std::vector<uint64_t> words(EncodedSize(sent) / 8);
    Encode(sent, reinterpret_cast<std::byte*>(words.data()));
    Value received = Must(Decode(std::as_bytes(std::span(words)), nullptr));
    REQUIRE(HasTicket(received));
    CHECK(TakeTicket(received).AsBytes() == ticket.AsBytes());
    CHECK(Show(received) == Show(value));
  }
}

TEST_CASE("settling copies the views that nothing keeps alive") {
  std::vector<uint8_t> memory(10, 1);
  const Tensor owned = Filled(10, 3);
  const Value settled =
      Settle(Value::List({Tensor::View(memory.data(), DType::kUInt8, {10}), owned}));
  memory.assign(10, 2);
  CHECK(IsFilled(settled[0], 10, 1));
  CHECK(settled[1].raw().data == owned.raw().data);
}

TEST_CASE("random values survive Protobuf") {
  Random random(3);
  for (int i = 0; i < 500; ++i) {
    const Value value = RandomValue(random);
    REQUIRE(Show(Must(OverTheWire(value))) == Show(value));
  }
}

TEST_CASE("values nested to the limit pass Protobuf's own limit") {
  for (const Value::Kind kind : {Value::Kind::kList, Value::Kind::kMap}) {
    CHECK(Show(Must(OverTheWire(Nested(64, kind)))) == Show(Nested(64, kind)));
  }
}

TEST_CASE("large payloads go in the attachment") {
  const Value value = Value::List(
      {std::string(300'001, 'x'), Filled(400'000, 7), Value::Bytes(std::string(1 << 18, 'y')), 1});
  Attachment attachment;
  CHECK(Show(Must(OverTheWire(value, {.attachment = &attachment}))) == Show(value));
  CHECK(attachment.parts.size() == 3);
}

TEST_CASE("tensors are written as numbers only where that is exact") {
  for (const int64_t number : {int64_t{5}, (int64_t{1} << 53) + 1}) {
    v1::Value proto;
    Must(ToProto(Tensor::Of({number}), &proto, {.as_numbers = true}));
    CHECK(proto.tensor().numbers_size() == (number == 5 ? 1 : 0));
    CHECK(Must(FromProto(proto)).AsTensor().data<int64_t>()[0] == number);
  }
}

TEST_CASE("a malformed message is refused with the reason") {
  v1::Value proto;
  v1::Tensor& tensor = *proto.mutable_tensor();
  CHECK(Complaint(FromProto(proto)) == "a tensor needs a dtype");
  tensor.set_dtype(v1::DTYPE_FLOAT32);
  tensor.add_shape(2);
  tensor.set_data("abc");
  CHECK(Complaint(FromProto(proto)) == "a tensor float32[2] has 8 bytes, but 3 were given");
  tensor.mutable_attached_data()->set_offset(~uint64_t{0});
  tensor.mutable_attached_data()->set_size(8);
  CHECK_THAT(Complaint(FromProto(proto, Value::Bytes("12345678"))),
             ContainsSubstring("outside the attachment"));
  tensor.set_shape(0, -2);
  CHECK(Complaint(FromProto(proto)) == "the shape [-2] is impossible");
  CHECK_THAT(Complaint(ToProto("\xff", &proto)),
             ContainsSubstring("is not UTF-8; send it as bytes"));
}

}  // namespace
}  // namespace daglane::testing
