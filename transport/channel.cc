#include "transport/channel.h"

#include "absl/log/check.h"
#include "core/value/error_value.h"
#include "core/value/ticketed_value.h"

namespace daglane {

absl::Status WriteTicketed(ChannelWriter& writer, Value value, const Value& ticket) {
  Value ticketed = CatchErrors([&] { return WithTicket(std::move(value), ticket); });
  return IsError(ticketed) ? ToStatus(ticketed) : writer.Write(std::move(ticketed));
}

void WriteError(ChannelWriter& writer, const Value& error, const Value& ticket) {
  if (WriteWithTicket(writer, Value(error), ticket).ok()) return;
  const ErrorInfo info = UnpackError(error);
  const Value shorter = PackError({.code = info.code, .message = info.message.substr(0, 120)});
  // A ticket may need a slot, whereas the short error alone never does.
  if (!WriteWithTicket(writer, Value(shorter), ticket).ok()) CHECK_OK(writer.Write(shorter));
}

Value BorrowOrAllocate(ChannelWriter* writer, DType dtype, Dims shape) {
  return CatchErrors([&] {
    Value tensor = writer != nullptr ? writer->Borrow(dtype, shape) : Value();
    if (tensor.is_null()) tensor = Tensor::Empty(dtype, shape);
    return tensor;
  });
}

}  // namespace daglane
