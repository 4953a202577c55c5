// The stand-in's memory. A device address lies in a range that faults; the memory itself is at a
// fixed distance, and only streams go there. No address is used twice.
#include <sys/stat.h>

#include <atomic>
#include <cstring>
#include <map>
#include <mutex>

#include "tests/gpu/standin/driver.h"

namespace daglane::standin {
namespace {

constexpr uint64_t kRange = uint64_t{1} << 40;
constexpr uint64_t kPage = 2 << 20;
constexpr uint64_t kCapacity = uint64_t{8} << 30;
constexpr int kJunk = 0xCD;
constexpr int kUnbacked = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

void* Pointer(uint64_t address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

class Ranges {
 public:
  void Add(uint64_t start, size_t size) {
    const std::scoped_lock lock(mutex_);
    sizes_[start] = size;
  }

  size_t Remove(uint64_t start) {
    const std::scoped_lock lock(mutex_);
    const auto removed = sizes_.extract(start);
    if (!removed) Violation("memory was freed that does not exist at that point");
    return removed.mapped();
  }

  bool Cover(uint64_t start, size_t size) {
    const std::scoped_lock lock(mutex_);
    const auto before = std::make_reverse_iterator(sizes_.upper_bound(start));
    return before != sizes_.rend() && start + size <= before->first + before->second;
  }

 private:
  std::mutex mutex_;
  std::map<uint64_t, size_t> sizes_;
};

Ranges& existing = *new Ranges;
Ranges& pinned = *new Ranges;

// The device's address for each range of host memory that has been registered.
std::mutex registered_mutex;
std::map<void*, uint64_t>& registered = *new std::map<void*, uint64_t>;

uint64_t Base() {
  static const auto kBase =
      reinterpret_cast<uint64_t>(mmap(nullptr, 2 * kRange, PROT_NONE, kUnbacked, -1, 0));
  return kBase;
}

uint64_t Reserve(size_t bytes) {
  static std::atomic<uint64_t> used = 0;
  const uint64_t offset = used.fetch_add((bytes + 8191) / 4096 * 4096);
  if (offset + bytes > kRange) Violation("the device's addresses have run out");
  return Base() + offset;
}

// With no file, the memory is private.
void Back(uint64_t address, size_t bytes, int file, int protection) {
  const int flags = MAP_FIXED | (file < 0 ? kUnbacked : MAP_SHARED);
  if (mmap(Pointer(address + kRange), bytes, protection, flags, file, 0) == MAP_FAILED)
    Violation("cannot map memory");
}

void Free(uint64_t address) { Back(address, existing.Remove(address), -1, PROT_NONE); }

void* OnHost(CUdeviceptr address, size_t bytes) {
  return StandinHostAddress(Pointer(address), bytes);
}

bool IsPinned(const void* memory, size_t bytes) {
  return pinned.Cover(reinterpret_cast<uint64_t>(memory), bytes);
}

CUresult CopyRows(const CUDA_MEMCPY2D& copy, CUstream stream) {
  if (copy.srcMemoryType != CU_MEMORYTYPE_DEVICE || copy.dstMemoryType != CU_MEMORYTYPE_DEVICE ||
      copy.WidthInBytes > std::min(copy.srcPitch, copy.dstPitch) ||
      std::max(copy.srcPitch, copy.dstPitch) > INT32_MAX) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  return Enqueue(stream, [copy] {
    for (size_t row = 0; row < copy.Height; ++row) {
      std::memcpy(OnHost(copy.dstDevice + (row * copy.dstPitch), copy.WidthInBytes),
                  OnHost(copy.srcDevice + (row * copy.srcPitch), copy.WidthInBytes),
                  copy.WidthInBytes);
    }
  });
}

}  // namespace

uint64_t ToHostIfAddress(uint64_t word) { return word - Base() < kRange ? word + kRange : word; }

}  // namespace daglane::standin

namespace standin = daglane::standin;

void* StandinHostAddress(const void* address, size_t bytes) {
  const auto start = reinterpret_cast<uint64_t>(address);
  if (!standin::existing.Cover(start, bytes))
    standin::Violation("a stream used device memory that does not exist at that point");
  return standin::Pointer(start + standin::kRange);
}

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps*) {
  REQUIRE_CONTEXT();
  *pool = nullptr;
  return CUDA_SUCCESS;
}

// A pool here keeps nothing, so it has nothing to set or trim.
CUresult cuMemPoolSetAttribute(CUmemoryPool, CUmemPool_attribute, void*) { return CUDA_SUCCESS; }
CUresult cuMemPoolTrimTo(CUmemoryPool, size_t) { return CUDA_SUCCESS; }

CUresult cuMemAllocAsync(CUdeviceptr* address, size_t bytes, CUstream stream) {
  if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  if (bytes > standin::kCapacity) return CUDA_ERROR_OUT_OF_MEMORY;
  *address = standin::Reserve(bytes);
  return standin::Enqueue(stream, [start = *address, bytes] {
    standin::Back(start, bytes, -1, PROT_READ | PROT_WRITE);
    standin::existing.Add(start, bytes);
    std::memset(standin::OnHost(start, bytes), standin::kJunk, bytes);
  });
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t bytes, CUmemoryPool,
                                 CUstream stream) {
  return cuMemAllocAsync(address, bytes, stream);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  return standin::Enqueue(stream, [address] { standin::Free(address); });
}

CUresult cuMemHostAlloc(void** memory, size_t bytes, unsigned) {
  REQUIRE_CONTEXT();
  *memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, standin::kUnbacked, -1, 0);
  standin::pinned.Add(reinterpret_cast<uint64_t>(*memory), bytes);
  return CUDA_SUCCESS;
}

// It takes only shared mappings, which are the ones that can be mapped a second time.
CUresult cuMemHostRegister(void* memory, size_t bytes, unsigned flags) {
  REQUIRE_CONTEXT();
  const uint64_t address = standin::Reserve(bytes);
  if (flags != CU_MEMHOSTREGISTER_DEVICEMAP ||
      mremap(memory, 0, bytes, MREMAP_MAYMOVE | MREMAP_FIXED,
             standin::Pointer(address + standin::kRange)) == MAP_FAILED) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  standin::existing.Add(address, bytes);
  standin::SynchronizeContext();
  const std::scoped_lock lock(standin::registered_mutex);
  standin::registered[memory] = address;
  return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* memory, unsigned) {
  const std::scoped_lock lock(standin::registered_mutex);
  if (!standin::registered.contains(memory)) return CUDA_ERROR_INVALID_VALUE;
  *address = standin::registered[memory];
  return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void* memory) {
  std::unique_lock lock(standin::registered_mutex);
  const auto entry = standin::registered.extract(memory);
  lock.unlock();
  return entry ? cuMemUnmap(entry.mapped(), 0) : CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
}

CUresult cuMemGetAllocationGranularity(size_t* granularity, const CUmemAllocationProp*,
                                       CUmemAllocationGranularity_flags) {
  *granularity = standin::kPage;
  return CUDA_SUCCESS;
}

// A handle is a descriptor.
CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t size, const CUmemAllocationProp*,
                     unsigned long long) {
  REQUIRE_CONTEXT();
  if (size == 0 || size % standin::kPage != 0) return CUDA_ERROR_INVALID_VALUE;
  if (size > standin::kCapacity) return CUDA_ERROR_OUT_OF_MEMORY;
  const int file = memfd_create("standin-memory", MFD_CLOEXEC);
  // Only its start is junk, since most of a slot is never used.
  const std::string junk(4096, static_cast<char>(standin::kJunk));
  if (write(file, junk.data(), junk.size()) < 0 || ftruncate(file, static_cast<off_t>(size)) != 0)
    return CUDA_ERROR_OUT_OF_MEMORY;
  *handle = file;
  return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void* out, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType, unsigned long long) {
  *static_cast<int*>(out) = dup(static_cast<int>(handle));
  return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* descriptor,
                                        CUmemAllocationHandleType) {
  REQUIRE_CONTEXT();
  *handle = dup(static_cast<int>(reinterpret_cast<intptr_t>(descriptor)));
  return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  return close(static_cast<int>(handle)) == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t size, size_t, CUdeviceptr,
                             unsigned long long) {
  *address = standin::Reserve(size);
  return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) {
  return standin::existing.Cover(address, size) ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long) {
  struct stat facts{};
  fstat(static_cast<int>(handle), &facts);
  if (offset != 0 || static_cast<size_t>(facts.st_size) != size) return CUDA_ERROR_INVALID_VALUE;
  standin::Back(address, size, static_cast<int>(handle), PROT_NONE);
  standin::existing.Add(address, size);
  return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc*, size_t) {
  REQUIRE_CONTEXT();
  mprotect(standin::OnHost(address, size), size, PROT_READ | PROT_WRITE);
  standin::SynchronizeContext();
  return CUDA_SUCCESS;
}

// The driver may or may not wait for the streams. So this waits, but only after the memory has
// gone.
CUresult cuMemUnmap(CUdeviceptr address, size_t) {
  REQUIRE_CONTEXT();
  standin::Free(address);
  standin::SynchronizeContext();
  return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  return standin::Enqueue(stream, [=] { std::memset(standin::OnHost(to, bytes), value, bytes); });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return standin::Enqueue(stream, [=] {
    std::memcpy(standin::OnHost(to, bytes), standin::OnHost(from, bytes), bytes);
  });
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D* request, CUstream stream) {
  constexpr size_t kPitchAlignment = 512;
  if ((request->srcPitch | request->dstPitch) % kPitchAlignment != 0)
    return CUDA_ERROR_INVALID_VALUE;
  return standin::CopyRows(*request, stream);
}

CUresult cuMemcpy2DUnaligned(const CUDA_MEMCPY2D* request) {
  return standin::CopyRows(*request, CU_STREAM_LEGACY);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  if (!standin::IsPinned(from, bytes)) return CUDA_ERROR_INVALID_VALUE;
  return standin::Enqueue(stream, [=] { std::memcpy(standin::OnHost(to, bytes), from, bytes); });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  if (!standin::IsPinned(to, bytes)) return CUDA_ERROR_INVALID_VALUE;
  return standin::Enqueue(stream, [=] { std::memcpy(to, standin::OnHost(from, bytes), bytes); });
}
