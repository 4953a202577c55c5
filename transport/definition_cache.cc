#include "transport/definition_cache.h"

#include <algorithm>

#include "core/value/definition.h"
#include "core/value/error_value.h"
#include "core/value/ticketed_value.h"
#include "core/value/wire_codec.h"

namespace daglane {
namespace {

constexpr size_t kMostDefinitions = 64;
constexpr size_t kMostDefinitionBytes = 16 << 20;
constexpr size_t kLargestRest = 1 << 20;

// NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): no caller passes a temporary.
const Value& WithoutTicket(const Value& value) { return HasTicket(value) ? value[0] : value; }

template <class Replace>
Value ReplaceDefinitions(const Value& value, const Replace& replace) {
  const Value& pickled = WithoutTicket(value);
  auto part = [&](size_t i) { return IsDefinition(pickled[i]) ? replace(pickled[i]) : pickled[i]; };
  Value replaced = WithPythonType(Value::Container(Value::Kind::kList, pickled.size(), part),
                                  PythonType::kPickled);
  return HasTicket(value) ? WithTicket(std::move(replaced), value[1]) : replaced;
}

size_t SizeOfDefinition(const Value& definition) { return definition[0].AsBytes().size(); }

// Copies of the definitions that are to be kept once `sent` has passed through the channel.
std::list<Value> NewDefinitionsIn(const Value& sent) {
  std::list<Value> added;
  size_t bytes = 0;
  for (const Value& part : WithoutTicket(sent).AsList()) {
    if (!IsDefinition(part) || part[0].is_null()) continue;
    added.push_back(
        MakeDefinition(Value::Bytes(part[0].AsBytes()), Value::Bytes(part[1].AsBytes())));
    bytes += SizeOfDefinition(part);
  }
  // A reader on another node may have no room for a large value, and the writer does not hear of
  // that. Beside such a value, sending the definition again costs little.
  if (!added.empty() && EncodedSize(sent) > bytes + kLargestRest) added.clear();
  return added;
}

class OmittingWriter final : public ChannelWriter {
 public:
  explicit OmittingWriter(std::unique_ptr<ChannelWriter> writer) : writer_(std::move(writer)) {}

  bool Writable() override { return writer_->Writable(); }
  Value Borrow(DType dtype, Dims shape) override { return writer_->Borrow(dtype, shape); }

  absl::Status Write(Value value) override {
    return cache_.Omit(std::move(value),
                       [this](Value&& sent) { return writer_->Write(std::move(sent)); });
  }

 private:
  const std::unique_ptr<ChannelWriter> writer_;
  DefinitionCache cache_;
};

class RestoringReader final : public ChannelReader {
 public:
  explicit RestoringReader(std::unique_ptr<ChannelReader> reader) : reader_(std::move(reader)) {}

  bool Readable() const override { return reader_->Readable(); }
  Value Read() override {
    Value value = reader_->Read();
    cache_.Restore(value);
    return value;
  }

 private:
  const std::unique_ptr<ChannelReader> reader_;
  DefinitionCache cache_;
};

}  // namespace

bool DefinitionCache::ListHasDefinition(const Value& list) {
  const Value& value = WithoutTicket(list);
  return IsPickled(value) && std::ranges::any_of(value.AsList(), IsDefinition);
}

absl::Status DefinitionCache::WriteOmitting(Value value,
                                            absl::FunctionRef<absl::Status(Value&&)> write) {
  std::list<Value> added;
  value = CatchErrors([&] {
    Value sent = ReplaceDefinitions(value, [&](const Value& definition) {
      return Find(definition) != nullptr ? MakeDefinition({}, definition[1]) : definition;
    });
    added = NewDefinitionsIn(sent);
    return sent;
  });
  absl::Status status = IsError(value) ? ToStatus(value) : write(std::move(value));
  if (status.ok()) Keep(std::move(added));
  return status;
}

Value DefinitionCache::PutBack(const Value& sent) {
  auto restore = [&](const Value& definition) {
    const Value* found = definition[0].is_null() ? Find(definition) : &definition;
    if (found != nullptr) return *found;
    throw Error(ErrorCode::kCapacity,
                "the definition of the value's class came with an earlier value, for which there "
                "was no memory. Compile the graph again.");
  };
  return CatchErrors([&] {
    Value whole = ReplaceDefinitions(sent, restore);
    Keep(NewDefinitionsIn(sent));
    return whole;
  });
}

const Value* DefinitionCache::Find(const Value& definition) const {
  const auto found = std::ranges::find(kept_, definition[1].AsBytes(),
                                       [](const Value& each) { return each[1].AsBytes(); });
  return found == kept_.end() ? nullptr : &*found;
}

void DefinitionCache::Keep(std::list<Value> added) {
  for (const Value& definition : added) bytes_ += SizeOfDefinition(definition);
  kept_.splice(kept_.begin(), added);
  for (; kept_.size() > kMostDefinitions || bytes_ > kMostDefinitionBytes; kept_.pop_back())
    bytes_ -= SizeOfDefinition(kept_.back());
}

std::unique_ptr<ChannelWriter> OmittingDefinitions(std::unique_ptr<ChannelWriter> writer) {
  return std::make_unique<OmittingWriter>(std::move(writer));
}

std::unique_ptr<ChannelReader> RestoringDefinitions(std::unique_ptr<ChannelReader> reader) {
  return std::make_unique<RestoringReader>(std::move(reader));
}

}  // namespace daglane
