#include "transport/stream/call_header.h"

#include <cstring>

#include "core/base/status.h"

// A header is bytes: the signature as a field, and then the ticket. A signature is the number of
// arguments, and then a field for the method and for each keyword. A field is a 32-bit size and
// that many bytes.

namespace daglane::stream {
namespace {

absl::Status Damaged() { return absl::InternalError("a call arrived damaged"); }

void PutNumber(size_t number, std::string& bytes) {
  const auto narrow = static_cast<uint32_t>(number);
  bytes.append(reinterpret_cast<const char*>(&narrow), sizeof narrow);
}

void PutField(std::string_view field, std::string& bytes) {
  PutNumber(field.size(), bytes);
  bytes += field;
}

absl::StatusOr<uint32_t> TakeNumber(std::string_view& bytes) {
  uint32_t number = 0;
  if (bytes.size() < sizeof number) return Damaged();
  std::memcpy(&number, bytes.data(), sizeof number);
  bytes.remove_prefix(sizeof number);
  return number;
}

absl::StatusOr<std::string_view> TakeField(std::string_view& bytes) {
  ASSIGN_OR_RETURN(const uint32_t size, TakeNumber(bytes));
  if (size > bytes.size()) return Damaged();
  return std::exchange(bytes, bytes.substr(size)).substr(0, size);
}

}  // namespace

absl::StatusOr<MethodSignature> MethodSignature::Parse(std::string_view bytes) {
  MethodSignature signature;
  ASSIGN_OR_RETURN(signature.num_args, TakeNumber(bytes));
  signature.is_fence = bytes.empty();
  if (signature.is_fence) return signature;
  ASSIGN_OR_RETURN(signature.method, TakeField(bytes));
  while (!bytes.empty()) {
    ASSIGN_OR_RETURN(signature.keywords.emplace_back(), TakeField(bytes));
  }
  if (signature.keywords.size() > signature.num_args) return Damaged();
  return signature;
}

Value CallHeader::Encode(std::span<const Value> parts, const Ticket& ticket, std::string& scratch) {
  uint32_t signature_size = 0;
  scratch.assign(sizeof signature_size, '\0');
  PutNumber(parts.size() - 2, scratch);
  if (!parts[0].is_null()) PutField(parts[0].AsString(), scratch);
  for (const Value& keyword : parts[1].AsList()) PutField(keyword.AsString(), scratch);
  signature_size = static_cast<uint32_t>(scratch.size() - sizeof signature_size);
  std::memcpy(scratch.data(), &signature_size, sizeof signature_size);
  ticket.AppendTo(scratch);
  return Value::Bytes(scratch);
}

absl::StatusOr<CallHeader> CallHeader::Parse(const Value& encoded) {
  if (encoded.kind() != Value::Kind::kBytes) return Damaged();
  std::string_view bytes = encoded.AsBytes();
  CallHeader header;
  ASSIGN_OR_RETURN(header.signature, TakeField(bytes));
  ASSIGN_OR_RETURN(header.ticket, Ticket::Parse(bytes));
  std::string_view signature = header.signature;
  ASSIGN_OR_RETURN(header.num_args, TakeNumber(signature));
  return header;
}

}  // namespace daglane::stream
