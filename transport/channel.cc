#include "transport/channel.h"

#include "absl/log/check.h"
#include "core/value/error_value.h"

namespace daglane {

void WriteError(ChannelWriter& writer, const Value& error) {
  if (writer.Write(error).ok()) return;
  const ErrorInfo info = UnpackError(error);
  CHECK_OK(writer.Write(PackError({.code = info.code, .message = info.message.substr(0, 120)})));
}

Value BorrowOrAllocate(ChannelWriter* writer, DType dtype, Dims shape) {
  return CatchErrors([&] {
    Value tensor = writer != nullptr ? writer->Borrow(dtype, shape) : Value();
    if (tensor.is_null()) tensor = Tensor::Empty(dtype, shape);
    return tensor;
  });
}

}  // namespace daglane
