#include "feeder/execution_order.h"

namespace daglane::client {

ExecutionOrder::Member::Member(std::shared_ptr<ExecutionOrder> execution_order, uint32_t deployment)
    : execution_order_(std::move(execution_order)), deployment_(deployment) {
  const std::scoped_lock lock(execution_order_->mutex_);
  execution_order_->members_.push_back(this);
}

ExecutionOrder::Member::~Member() {
  const std::scoped_lock lock(execution_order_->mutex_);
  std::erase(execution_order_->members_, this);
}

Value ExecutionOrder::Member::TakeTicket() {
  const std::scoped_lock lock(execution_order_->mutex_);
  const std::vector<const Member*>& members = execution_order_->members_;
  Value ticket = Value::Container(Value::Kind::kList, 2 * members.size(), [&](size_t i) {
    return i % 2 == 0 ? Value(members[i / 2]->deployment_) : Value(members[i / 2]->taken_);
  });
  ++taken_;
  return ticket;
}

}  // namespace daglane::client
