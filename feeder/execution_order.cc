#include "feeder/execution_order.h"

namespace daglane::client {

Sequence::Member::Member(std::shared_ptr<Sequence> sequence, uint32_t graph)
    : sequence_(std::move(sequence)), graph_(graph) {
  const std::scoped_lock lock(sequence_->mutex_);
  sequence_->members_.push_back(this);
}

Sequence::Member::~Member() {
  const std::scoped_lock lock(sequence_->mutex_);
  std::erase(sequence_->members_, this);
}

Value Sequence::Member::TakeTicket() {
  const std::scoped_lock lock(sequence_->mutex_);
  const std::vector<const Member*>& members = sequence_->members_;
  Value ticket = Value::Container(Value::Kind::kList, 2 * members.size(), [&](size_t i) {
    return i % 2 == 0 ? Value(members[i / 2]->graph_) : Value(members[i / 2]->taken_);
  });
  ++taken_;
  return ticket;
}

}  // namespace daglane::client
