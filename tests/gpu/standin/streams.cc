// The stand-in's streams and events.
#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <random>

#include "tests/gpu/standin/driver.h"

namespace standin = daglane::standin;

// NOLINTNEXTLINE(readability-identifier-naming)
struct CUstream_st {
  void Push(CUhostFn function, void* data) {
    const std::scoped_lock lock(mutex_);
    queue_.emplace_back(function, data);
    pushed_.notify_one();
  }

  // It lets work pile up before it starts, and now and then pauses again. After a fault in its
  // context, it runs nothing.
  void Run(CUcontext context, uint32_t seed) {
    std::minstd_rand random(seed);
    while (true) {
      std::unique_lock lock(mutex_);
      const bool was_idle = queue_.empty();
      pushed_.wait(lock, [this] { return !queue_.empty(); });
      const auto [function, data] = queue_.front();
      queue_.pop_front();
      lock.unlock();
      if (was_idle || random() % 16 == 0)
        std::this_thread::sleep_for(std::chrono::microseconds(random() % 300));
      if (context->fault != CUDA_SUCCESS) return;
      function(data);
    }
  }

 private:
  std::mutex mutex_;
  std::condition_variable pushed_;
  std::deque<std::pair<CUhostFn, void*>> queue_;
};

namespace {

std::atomic<bool> capture_is_spoiled = false;
std::atomic<bool> captures_blocking_stream = false;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

// One record of an event, which is true once the stream has passed it.
using Point = std::shared_ptr<std::atomic<bool>>;

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
struct CUevent_st {
  Point Latest() {
    const std::scoped_lock lock(mutex);
    return latest;
  }

  Point latest = std::make_shared<std::atomic<bool>>(true);
  std::mutex mutex;
};

CUstream standin::NewStream(CUcontext context) {
  static std::atomic<uint32_t> count = 0;
  auto* stream = new CUstream_st;
  std::thread(&CUstream_st::Run, stream, context, ++count).detach();
  const std::scoped_lock lock(context->mutex);
  return context->streams.emplace_back(stream);
}

void standin::SynchronizeContext() {
  CUcontext context = CurrentContext();
  const auto unfinished = std::make_shared<std::atomic<size_t>>();
  {
    const std::scoped_lock lock(context->mutex);
    *unfinished = context->streams.size();
    for (CUstream stream : context->streams) Enqueue(stream, [unfinished] { --*unfinished; });
  }
  Await([&] { return *unfinished == 0 || context->fault != CUDA_SUCCESS; });
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  REQUIRE_CONTEXT();
  // Any other would be ordered with the default stream, and hide mistakes.
  if (flags != CU_STREAM_NON_BLOCKING) return CUDA_ERROR_NOT_SUPPORTED;
  *stream = standin::NewStream(standin::CurrentContext());
  return CUDA_SUCCESS;
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
  REQUIRE_CONTEXT();
  const bool is_default = stream == nullptr || stream == CU_STREAM_LEGACY;
  if (is_default && captures_blocking_stream) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
  (is_default ? standin::CurrentContext()->default_stream : stream)->Push(function, data);
  return CUDA_SUCCESS;
}

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned) {
  auto write = [=] {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    void* word = StandinHostAddress(reinterpret_cast<void*>(address), sizeof value);
    std::atomic_ref(*static_cast<uint32_t*>(word)) = value;
  };
  if (!standin::HasFault("early_signals")) return standin::Enqueue(stream, write);
  write();
  return CUDA_SUCCESS;
}

// A capture here records nothing. It only ends well or not.
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
  captures_blocking_stream = stream == CU_STREAM_PER_THREAD;
  capture_is_spoiled = false;
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream, CUgraph*) {
  captures_blocking_stream = false;
  return capture_is_spoiled ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return CUDA_SUCCESS;
}

// Nothing ever puts work on the only stream that it takes.
CUresult cuStreamQuery(CUstream stream) {
  REQUIRE_CONTEXT();
  if (capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED) capture_is_spoiled = true;
  return stream == CU_STREAM_PER_THREAD ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  REQUIRE_CONTEXT();
  // The driver does not say what becomes of a shared event when its exporter dies, so there is
  // none.
  if (flags != CU_EVENT_DISABLE_TIMING) return CUDA_ERROR_INVALID_VALUE;
  *event = new CUevent_st;
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  REQUIRE_CONTEXT();
  delete event;
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  REQUIRE_CONTEXT();
  const std::scoped_lock lock(event->mutex);
  const Point point = std::make_shared<std::atomic<bool>>(false);
  const CUresult result = standin::Enqueue(stream, [point] { *point = true; });
  if (result == CUDA_SUCCESS) event->latest = point;
  return result;
}

CUresult cuEventQuery(CUevent event) {
  REQUIRE_CONTEXT();
  if (*event->Latest()) return CUDA_SUCCESS;
  // The caller may be spinning, on a core that a stream needs.
  std::this_thread::sleep_for(std::chrono::microseconds(20));
  return CUDA_ERROR_NOT_READY;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  if (standin::HasFault("no_local_waits")) return CUDA_SUCCESS;
  return standin::Enqueue(
      stream, [point = event->Latest()] { standin::Await([&] { return point->load(); }); });
}
