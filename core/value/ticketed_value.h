// How a ticket travels through a graph's channels beside a value. See transport/ticket.h for what a
// ticket says.
//
// The two are a list, so that every kind of channel can carry them. Whoever reads the channel takes
// them apart, so user code never sees a ticket.
#pragma once

#include <daglane/value.h>

#include "core/value/python_type_tag.h"

namespace daglane {

inline bool IsTicket(const Value& value) {
  return PythonTypeOf(value) == PythonType::kTicket && value.kind() == Value::Kind::kBytes;
}

inline bool HasTicket(const Value& value) {
  return PythonTypeOf(value) == PythonType::kTicket && value.kind() == Value::Kind::kList &&
         value.size() == 2 && IsTicket(value[1]);
}

// It may throw std::bad_alloc.
inline Value WithTicket(Value value, Value ticket) {
  Value ticketed = Value::List({Value(), std::move(ticket)});
  // Putting the value in afterwards lets it be as deeply nested as it may be alone.
  *static_cast<Value*>(ticketed.raw().data) = std::move(value);
  return WithPythonType(std::move(ticketed), PythonType::kTicket);
}

// Requires HasTicket(value). Leaves the value alone there, and returns the ticket.
inline Value TakeTicket(Value& value) {
  Value ticket = value[1];
  value = Value(value[0]);
  return ticket;
}

}  // namespace daglane
