// Reference counting for the objects of the C ABI. Not for direct use.
#pragma once

#include <daglane/abi.h>
#include <daglane/standard.h>

#include <cstddef>
#include <new>
#include <utility>

namespace daglane::detail {

inline daglane_object* Allocate(size_t size) {
  daglane_object* object = daglane_allocate(size);
  if (object == nullptr) throw std::bad_alloc();
  return object;
}

template <class T>
T* Payload(daglane_object* object) {
  return reinterpret_cast<T*>(reinterpret_cast<std::byte*>(object) + DAGLANE_PAYLOAD_OFFSET);
}

inline bool IsUnique(const daglane_object* object) {
  return __atomic_load_n(&object->references, __ATOMIC_ACQUIRE) == 1;
}

inline bool HasFlag(const daglane_object* object, uint32_t flag) {
  return (__atomic_load_n(&object->flags, __ATOMIC_RELAXED) & flag) != 0;
}

inline daglane_object* Retain(daglane_object* object) {
  if (object != nullptr) __atomic_fetch_add(&object->references, 1, __ATOMIC_RELAXED);
  return object;
}

inline void Release(daglane_object* object) {
  if (object == nullptr) return;
  // Nobody can race with the only holder, so the common case needs no locked instruction.
  if (IsUnique(object) || __atomic_sub_fetch(&object->references, 1, __ATOMIC_ACQ_REL) == 0) {
    daglane_free(object);
  }
}

// Holds one reference to an object, or nothing.
class Handle {
 public:
  Handle() = default;
  explicit Handle(daglane_object* adopted) : object_(adopted) {}
  Handle(const Handle& other) : object_(Retain(other.object_)) {}
  Handle(Handle&& other) noexcept : object_(other.release()) {}
  Handle& operator=(Handle other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Handle() { Release(object_); }

  daglane_object* get() const { return object_; }
  daglane_object* release() { return std::exchange(object_, nullptr); }
  explicit operator bool() const { return object_ != nullptr; }

 private:
  daglane_object* object_ = nullptr;
};

}  // namespace daglane::detail
