#include "core/value/json_writer.h"

#include <daglane/tensor.h>

#include <array>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "core/base/text.h"
#include "core/value/element_types.h"
#include "core/value/error_value.h"

namespace daglane {
namespace {

class JsonWriter {
 public:
  explicit JsonWriter(size_t most_bytes) : most_bytes_(most_bytes) {}

  std::string Finish() && { return std::move(out_); }

  void Put(const Value& value) {
    switch (value.kind()) {
      case Value::Kind::kNull:
        out_ += value.is_skipped() ? R"({"skipped": true})" : "null";
        break;
      case Value::Kind::kBool:
        return PutElement(BoolByte(value.AsBool() ? 1 : 0));
      case Value::Kind::kInt:
        return PutElement(value.AsInt());
      case Value::Kind::kFloat:
        return PutElement(value.AsFloat());
      case Value::Kind::kString:
        return PutString(value.AsString());
      case Value::Kind::kBytes:
        return PutString(absl::Base64Escape(value.AsBytes().substr(0, most_bytes_)));
      case Value::Kind::kTensor:
        return PutTensor(value.AsTensor());
      case Value::Kind::kList:
        return PutItems("[]", value.size(), [&](size_t i) { Put(value[i]); });
      case Value::Kind::kMap:
        return PutItems("{}", value.size(), [&](size_t i) {
          PutString(value.KeyAt(i));
          out_ += ": ";
          Put(value[i]);
        });
      case Value::Kind::kError:
        return PutError(UnpackError(value));
    }
  }

 private:
  template <class PutItem>
  void PutItems(std::string_view brackets, size_t count, const PutItem& put) {
    out_ += brackets[0];
    for (size_t i = 0; i < count; ++i) {
      if (i != 0) out_ += ", ";
      if (out_.size() > most_bytes_) {
        out_ += "...";
        break;
      }
      put(i);
    }
    out_ += brackets[1];
  }

  void PutString(std::string_view text) {
    out_ += '"';
    for (const char c : ToUtf8(text.substr(0, most_bytes_))) {
      if (c == '"' || c == '\\' || c == '\n') {
        out_ += {'\\', c == '\n' ? 'n' : c};
      } else if (absl::ascii_iscntrl(c)) {
        absl::StrAppendFormat(&out_, "\\u%04x", c);
      } else {
        out_ += c;
      }
    }
    out_ += text.size() > most_bytes_ ? "...\"" : "\"";
  }

  void PutError(const ErrorInfo& error) {
    std::vector<Value::Entry> fields = {{"error", error.message}, {"type", error.type},
                                        {"task", error.task},     {"actor", error.actor},
                                        {"node", error.node},     {"traceback", error.traceback}};
    std::erase_if(fields,
                  [](const Value::Entry& field) { return field.second.AsString().empty(); });
    Put(Value::Map(fields));
  }

  void PutTensor(const Tensor& tensor) {
    VisitDType(tensor.dtype(), [&]<class T>(T) {
      const auto* next = reinterpret_cast<const T*>(tensor.data<std::byte>().data());
      PutElements(tensor.shape(), next);
    });
  }

  template <class T>
  void PutElements(std::span<const int64_t> shape, const T*& next) {
    if (shape.empty()) return PutElement(*next++);
    PutItems("[]", shape[0], [&](size_t) { PutElements(shape.subspan(1), next); });
  }

  template <class T>
  void PutElement(T element) {
    if constexpr (std::is_same_v<T, BoolByte>) {
      out_ += static_cast<float>(element) != 0 ? "true" : "false";
    } else if constexpr (kIsComplex<T>) {
      PutItems("[]", 2, [&](size_t i) { PutElement(i == 0 ? element.real() : element.imag()); });
    } else if constexpr (std::is_class_v<T>) {
      PutElement(static_cast<float>(element));
    } else if (!std::isfinite(element)) {
      PutString(std::isnan(element) ? "NaN" : element > 0 ? "Infinity" : "-Infinity");
    } else {
      // The shortest digits that read back as the same number of this type.
      std::array<char, 32> buffer{};
      const std::string_view digits(buffer.data(),
                                    std::to_chars(buffer.begin(), buffer.end(), element).ptr);
      out_ += digits;
      if (std::is_floating_point_v<T> && digits.find_first_of(".e") == std::string_view::npos)
        out_ += ".0";
    }
  }

  size_t most_bytes_;
  std::string out_;
};

}  // namespace

std::string WriteJson(const Value& value, size_t most_bytes) {
  JsonWriter writer(most_bytes);
  writer.Put(value);
  return std::move(writer).Finish();
}

}  // namespace daglane
