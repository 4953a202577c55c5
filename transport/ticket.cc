#include "transport/ticket.h"

#include <array>
#include <cstring>

#include "core/base/status.h"
#include "core/value/python_type_tag.h"

namespace daglane {
namespace {

// A ticket's source and number come first, and its precedents fill the rest.
using Head = std::array<uint64_t, 2>;

static_assert(std::has_unique_object_representations_v<Precedent>);

}  // namespace

absl::StatusOr<Ticket> Ticket::Parse(std::string_view bytes) {
  Head head{};
  if (bytes.size() < sizeof head || (bytes.size() - sizeof head) % sizeof(Precedent) != 0)
    return BadArgument("a ticket arrived damaged");
  std::memcpy(head.data(), bytes.data(), sizeof head);
  Ticket ticket{.source = head[0], .number = head[1]};
  for (size_t offset = sizeof head; offset < bytes.size(); offset += sizeof(Precedent))
    std::memcpy(&ticket.precedents.emplace_back(), &bytes[offset], sizeof(Precedent));
  return ticket;
}

void Ticket::AppendTo(std::string& bytes) const {
  const Head head = {source, number};
  bytes.append(reinterpret_cast<const char*>(head.data()), sizeof head);
  bytes.append(reinterpret_cast<const char*>(precedents.data()),
               precedents.size() * sizeof(Precedent));
}

Value Ticket::ToValue() const {
  // Every execution of a published graph has a ticket, so the buffer is kept.
  thread_local std::string bytes;
  bytes.clear();
  AppendTo(bytes);
  return WithPythonType(Value::Bytes(bytes), PythonType::kTicket);
}

}  // namespace daglane
