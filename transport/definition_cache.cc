#include "transport/definition_cache.h"

#include <algorithm>
#include <list>

#include "core/value/definition.h"
#include "core/value/error_value.h"
#include "core/value/wire_codec.h"

namespace daglane {
namespace {

bool HasDefinition(const Value& value) {
  return IsPickled(value) && std::ranges::any_of(value.AsList(), IsDefinition);
}

template <class Replace>
Value ReplaceDefinitions(const Value& pickled, const Replace& replace) {
  auto part = [&](size_t i) { return IsDefinition(pickled[i]) ? replace(pickled[i]) : pickled[i]; };
  return WithPythonType(Value::Container(Value::Kind::kList, pickled.size(), part),
                        PythonType::kPickled);
}

class DefinitionCache {
 public:
  // Null if there is none with the same key.
  const Value* Find(const Value& definition) const {
    const auto found = std::ranges::find(kept_, definition[1].AsBytes(),
                                         [](const Value& each) { return each[1].AsBytes(); });
    return found == kept_.end() ? nullptr : &*found;
  }

  // Copies of the definitions that are to be kept once `sent` has passed through the channel.
  static std::list<Value> NewIn(const Value& sent) {
    std::list<Value> added;
    size_t bytes = 0;
    for (const Value& part : sent.AsList()) {
      if (!IsDefinition(part) || part[0].is_null()) continue;
      added.push_back(
          MakeDefinition(Value::Bytes(part[0].AsBytes()), Value::Bytes(part[1].AsBytes())));
      bytes += SizeOf(part);
    }
    // A reader on another node may have no room for a large value, and the writer does not hear of
    // that. Beside such a value, sending the definition again costs little.
    if (!added.empty() && EncodedSize(sent) > bytes + kLargestRest) added.clear();
    return added;
  }

  void Keep(std::list<Value> added) {
    for (const Value& definition : added) bytes_ += SizeOf(definition);
    kept_.splice(kept_.begin(), added);
    for (; kept_.size() > kMostDefinitions || bytes_ > kMostBytes; kept_.pop_back())
      bytes_ -= SizeOf(kept_.back());
  }

 private:
  static constexpr size_t kMostDefinitions = 64;
  static constexpr size_t kMostBytes = 16 << 20;
  static constexpr size_t kLargestRest = 1 << 20;

  static size_t SizeOf(const Value& definition) { return definition[0].AsBytes().size(); }

  // The latest is first.
  std::list<Value> kept_;
  size_t bytes_ = 0;
};

class OmittingWriter final : public ChannelWriter {
 public:
  explicit OmittingWriter(std::unique_ptr<ChannelWriter> writer) : writer_(std::move(writer)) {}

  bool Writable() override { return writer_->Writable(); }
  Value Borrow(DType dtype, Dims shape) override { return writer_->Borrow(dtype, shape); }

  absl::Status Write(Value value) override {
    if (!HasDefinition(value)) [[likely]] {
      return writer_->Write(std::move(value));
    }
    std::list<Value> added;
    value = CatchErrors([&] {
      Value sent = ReplaceDefinitions(value, [&](const Value& definition) {
        return cache_.Find(definition) != nullptr ? MakeDefinition({}, definition[1]) : definition;
      });
      added = DefinitionCache::NewIn(sent);
      return sent;
    });
    absl::Status status = IsError(value) ? ToStatus(value) : writer_->Write(std::move(value));
    if (status.ok()) cache_.Keep(std::move(added));
    return status;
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
    if (HasDefinition(value)) [[unlikely]] {
      value = CatchErrors([&] { return Restore(value); });
    }
    return value;
  }

 private:
  Value Restore(const Value& sent) {
    Value whole = ReplaceDefinitions(sent, [&](const Value& definition) {
      const Value* found = definition[0].is_null() ? cache_.Find(definition) : &definition;
      if (found != nullptr) return *found;
      throw Error(ErrorCode::kCapacity,
                  "the definition of the value's class came with an earlier value, for which there "
                  "was no memory. Compile the graph again.");
    });
    cache_.Keep(DefinitionCache::NewIn(sent));
    return whole;
  }

  const std::unique_ptr<ChannelReader> reader_;
  DefinitionCache cache_;
};

}  // namespace

std::unique_ptr<ChannelWriter> OmittingDefinitions(std::unique_ptr<ChannelWriter> writer) {
  return std::make_unique<OmittingWriter>(std::move(writer));
}

std::unique_ptr<ChannelReader> RestoringDefinitions(std::unique_ptr<ChannelReader> reader) {
  return std::make_unique<RestoringReader>(std::move(reader));
}

}  // namespace daglane
