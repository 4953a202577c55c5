#include "core/graph_file/message_loader.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/graph_file/scalars.h"
#include "core/value/proto_codec.h"
#include "google/protobuf/descriptor.h"

namespace daglane::client {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::EnumDescriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;
using Kind = DocumentNode::Kind;
using Style = DocumentNode::Style;

std::string DescribeNode(const DocumentNode& node) {
  if (node.kind == Kind::kList) return "a list";
  if (node.kind == Kind::kMap) return "a map";
  return node.text.empty() ? "nothing" : Quote(node.text);
}

// "float32" for DTYPE_FLOAT32.
std::string ShortName(const EnumDescriptor& type, int index) {
  return absl::AsciiStrToLower(type.value(index)->name().substr(type.name().size() + 1));
}

class Loader {
 public:
  explicit Loader(const Document& document) : document_(document) {}

  // `name` is that of the field that holds the message.
  absl::Status Fill(const DocumentNode& node, std::string_view name, Message& message) {
    const Descriptor& type = *message.GetDescriptor();
    if (&type == v1::Value::descriptor()) return FillValue(node, static_cast<v1::Value&>(message));
    if (&type == v1::Shape::descriptor() || &type == v1::Layout::descriptor())
      return FillField(node, name, *type.field(0), message);
    if (&type == v1::TransportHint::descriptor() && node.kind != Kind::kMap) {
      return FillField(node, name, *type.field(0), message);
    }
    if (node.kind != Kind::kMap) return Expected(node, "a map", name);
    std::vector<const FieldDescriptor*> seen;
    for (size_t i = 0; i < node.children.size(); i += 2) {
      const DocumentNode& key = *node.children[i];
      // How a JSON file tells an editor where its schema is.
      if (key.text == "$schema" && &type == v1::GraphDef::descriptor()) continue;
      ASSIGN_OR_RETURN(const FieldDescriptor* field, FindField(key, type, seen));
      RETURN_IF_ERROR(FillField(*node.children[i + 1], key.text, *field, message));
      seen.push_back(field);
    }
    return absl::OkStatus();
  }

 private:
  template <class... Parts>
  absl::Status Fault(const DocumentNode& node, const Parts&... parts) const {
    return BadGraph(document_.Where(node), parts...);
  }

  absl::Status Expected(const DocumentNode& node, std::string_view what,
                        std::string_view name) const {
    return Fault(node, "expected ", what, name.empty() ? "" : " for " + Quote(name), ", but found ",
                 DescribeNode(node), ".");
  }

  absl::StatusOr<const FieldDescriptor*> FindField(
      const DocumentNode& key, const Descriptor& type,
      std::span<const FieldDescriptor* const> seen) const {
    const FieldDescriptor* field = type.FindFieldByName(key.text);
    if (field == nullptr) field = type.FindFieldByCamelcaseName(key.text);
    if (field == nullptr) {
      std::vector<std::string_view> names(type.field_count());
      for (int i = 0; i < type.field_count(); ++i) names[i] = type.field(i)->name();
      return Fault(key, "there is no field ", Quote(key.text), " here.", Suggest(key.text, names));
    }
    for (const FieldDescriptor* other : seen) {
      if (other == field || (field->real_containing_oneof() != nullptr &&
                             field->real_containing_oneof() == other->real_containing_oneof())) {
        return Fault(key, Quote(key.text), " cannot be given together with ", Quote(other->name()),
                     ".");
      }
    }
    return field;
  }

  absl::Status FillField(const DocumentNode& node, std::string_view name,
                         const FieldDescriptor& field, Message& message) {
    // Null leaves a field unset, except where it is a value, or is spelled out as a name.
    const bool is_name =
        (field.name() == "name" || field.name() == "actor" || field.name() == "mesh") &&
        !node.text.empty();
    const bool is_value = field.message_type() == v1::Value::descriptor();
    if (node.kind == Kind::kNull && (field.is_repeated() || !(is_name || is_value))) {
      return absl::OkStatus();
    }
    if (!field.is_repeated()) return FillElement(node, name, field, message);
    if (field.is_map()) return FillMap(node, name, field, message);
    if (node.kind != Kind::kList) return Expected(node, "a list", name);
    for (const DocumentNode* item : node.children)
      RETURN_IF_ERROR(FillElement(*item, name, field, message));
    return absl::OkStatus();
  }

  absl::Status FillMap(const DocumentNode& node, std::string_view name,
                       const FieldDescriptor& field, Message& message) {
    if (node.kind != Kind::kMap) return Expected(node, "a map", name);
    for (size_t i = 0; i < node.children.size(); i += 2) {
      Message& entry = *message.GetReflection()->AddMessage(&message, &field);
      const DocumentNode& key = *node.children[i];
      RETURN_IF_ERROR(FillElement(key, name, *field.message_type()->map_key(), entry));
      RETURN_IF_ERROR(
          FillElement(*node.children[i + 1], key.text, *field.message_type()->map_value(), entry));
    }
    return absl::OkStatus();
  }

  // Sets a singular field, or adds to a repeated one.
  absl::Status FillElement(const DocumentNode& node, std::string_view name,
                           const FieldDescriptor& field, Message& message) {
    const Reflection& reflection = *message.GetReflection();
    auto store = [&](auto set, auto add, auto value) {
      (reflection.*(field.is_repeated() ? add : set))(&message, &field, std::move(value));
      return absl::OkStatus();
    };
    switch (field.cpp_type()) {
      case FieldDescriptor::CPPTYPE_MESSAGE:
        return Fill(node, name,
                    field.is_repeated() ? *reflection.AddMessage(&message, &field)
                                        : *reflection.MutableMessage(&message, &field));
      case FieldDescriptor::CPPTYPE_STRING:
        if (node.kind != Kind::kScalar && node.text.empty()) return Expected(node, "text", name);
        if (!IsUtf8(node.text)) return Expected(node, "UTF-8 text", name);
        field.is_repeated() ? reflection.AddString(&message, &field, node.text)
                            : reflection.SetString(&message, &field, node.text);
        return absl::OkStatus();
      case FieldDescriptor::CPPTYPE_ENUM: {
        ASSIGN_OR_RETURN(const int number, EnumNumber(node, name, *field.enum_type()));
        return store(&Reflection::SetEnumValue, &Reflection::AddEnumValue, number);
      }
      default:
        break;
    }
    const Value number = PlainScalar(node.text).value_or(Value());
    const bool is_integer = number.kind() == Value::Kind::kInt;
    switch (field.cpp_type()) {
      case FieldDescriptor::CPPTYPE_BOOL:
        if (number.kind() != Value::Kind::kBool) return Expected(node, "true or false", name);
        return store(&Reflection::SetBool, &Reflection::AddBool, number.AsBool());
      case FieldDescriptor::CPPTYPE_INT32:
        if (!is_integer || !std::in_range<int32_t>(number.AsInt())) {
          return Expected(node, is_integer ? "a smaller integer" : "an integer", name);
        }
        return store(&Reflection::SetInt32, &Reflection::AddInt32,
                     static_cast<int32_t>(number.AsInt()));
      case FieldDescriptor::CPPTYPE_INT64:
        if (!is_integer) return Expected(node, "an integer", name);
        return store(&Reflection::SetInt64, &Reflection::AddInt64, number.AsInt());
      case FieldDescriptor::CPPTYPE_DOUBLE:
        if (!is_integer && number.kind() != Value::Kind::kFloat)
          return Expected(node, "a number", name);
        return store(&Reflection::SetDouble, &Reflection::AddDouble, number.AsFloat());
      default:
        return absl::InternalError(
            absl::StrCat("files cannot hold a field of type ", field.type_name()));
    }
  }

  absl::StatusOr<int> EnumNumber(const DocumentNode& node, std::string_view name,
                                 const EnumDescriptor& type) const {
    if (node.kind != Kind::kScalar) return Expected(node, "a word", name);
    std::vector<std::string> choices;
    for (int i = 0; i < type.value_count(); ++i) {
      if (ShortName(type, i) == "unspecified") continue;
      choices.push_back(ShortName(type, i));
      if (absl::EqualsIgnoreCase(node.text, choices.back()) ||
          absl::EqualsIgnoreCase(node.text, type.value(i)->name())) {
        return type.value(i)->number();
      }
    }
    return Fault(node, "there is no ", absl::AsciiStrToLower(type.name()), " ", Quote(node.text),
                 ".", Suggest(node.text, choices, std::identity()));
  }

  absl::Status FillValue(const DocumentNode& node, v1::Value& out) const {
    ASSIGN_OR_RETURN(const Value value, ValueOf(node, 0));
    const absl::Status written = ToProto(value, &out);
    return written.ok() ? written : Fault(node, written.message(), ".");
  }

  absl::StatusOr<Value> ValueOf(const DocumentNode& node, int depth) const {
    if (node.literal) return *node.literal;
    if (node.kind == Kind::kNull) return Value();
    if (node.kind == Kind::kScalar) return ScalarOf(node);
    if (depth == kMaxDepth) return Fault(node, "lists and maps may nest at most 64 deep.");
    std::vector<Value> children(node.children.size());
    for (size_t i = 0; i < children.size(); ++i) {
      const bool is_key = node.kind == Kind::kMap && i % 2 == 0;
      ASSIGN_OR_RETURN(children[i], is_key ? Value(node.children[i]->text)
                                           : ValueOf(*node.children[i], depth + 1));
    }
    return Value::Container(node.kind == Kind::kList ? Value::Kind::kList : Value::Kind::kMap,
                            children.size(), [&](size_t i) { return children[i]; });
  }

  absl::StatusOr<Value> ScalarOf(const DocumentNode& node) const {
    if (node.style == Style::kQuoted) return node.text;
    if (node.style == Style::kBinary) {
      std::string bytes;
      if (!absl::Base64Unescape(node.text, &bytes)) return Expected(node, "base64", "");
      return Value::Bytes(bytes);
    }
    absl::StatusOr<Value> value = PlainScalar(node.text);
    return value.ok() ? value : Fault(node, value.status().message(), ".");
  }

  const Document& document_;
};

}  // namespace

absl::Status LoadMessage(const Document& document, Message& message) {
  return Loader(document).Fill(document.root(), "", message);
}

}  // namespace daglane::client
