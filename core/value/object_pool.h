// The memory behind daglane_allocate, and reference-counted C++ objects that live in it.
#pragma once

#include <daglane/object.h>

#include <array>
#include <memory>
#include <type_traits>
#include <utility>

namespace daglane {

// Returns to the system the freed objects that were being kept for reuse, unless they are reserved.
void TrimObjectPool();

// Keeps memory in the pool, with its pages touched, for allocations that are foreseen.
class Reservation {
 public:
  Reservation() = default;
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation();

  // Rehearse the allocations and their ends in order, by the sizes that daglane_allocate will get.
  void Begin(size_t size);
  void End(size_t size);

  // Then call this once. It says whether there was enough memory.
  bool Commit();

 private:
  struct Demand {
    size_t live = 0;
    size_t peak = 0;
    size_t largest = 0;
    size_t committed = 0;
  };

  // By size class.
  std::array<Demand, 64> demands_{};
};

// A shared pointer whose target is a daglane_object, so that it costs no malloc in steady state,
// can own the memory of Values, and can cross the C ABI.
template <class T>
class Pooled {
 public:
  Pooled() = default;

  // `extra` more bytes follow the T. Its constructor must not throw.
  template <class... Args>
  static Pooled MakeWithExtra(size_t extra, Args&&... args) {
    Pooled result;
    result.handle_ = detail::Handle(detail::Allocate(sizeof(T) + extra));
    ::new (result.get()) T(std::forward<Args>(args)...);
    result.object()->finalize = &Finalize;
    return result;
  }

  template <class... Args>
  static Pooled Make(Args&&... args) {
    return MakeWithExtra(0, std::forward<Args>(args)...);
  }

  // The T inside `object`, or null if it holds something else.
  static T* Find(daglane_object* object) {
    return object != nullptr && object->finalize == &Finalize ? detail::Payload<T>(object)
                                                              : nullptr;
  }

  T* get() const { return detail::Payload<T>(object()); }
  T* operator->() const { return get(); }
  T& operator*() const { return *get(); }
  explicit operator bool() const { return static_cast<bool>(handle_); }
  bool unique() const { return detail::IsUnique(object()); }
  daglane_object* object() const { return handle_.get(); }
  daglane_object* release() { return handle_.release(); }

 private:
  static void Finalize(daglane_object* object) { std::destroy_at(detail::Payload<T>(object)); }

  detail::Handle handle_;
};

}  // namespace daglane
