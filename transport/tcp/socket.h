// One end of a data connection, as the process that uses it sees it: plain TCP, or TLS.
#pragma once

#include <poll.h>
#include <sys/uio.h>

#include <memory>
#include <span>
#include <string_view>

#include "core/base/file.h"

namespace daglane::tcp {

// No call blocks. One thread at a time sends, and any may receive meanwhile.
class Socket {
 public:
  // The client is the end that sends first.
  enum class Role { kClient, kServer };

  // With a key, it speaks TLS, and only to another end that has the same.
  static absl::StatusOr<std::unique_ptr<Socket>> Open(UniqueFd fd, std::string_view tls_key,
                                                      Role role);

  explicit Socket(UniqueFd fd) : fd_(std::move(fd)) {}
  virtual ~Socket() = default;

  int fd() const { return fd_.get(); }

  // These return what sendmsg and recv do. Bytes that Send has not taken must come first in its
  // next call.
  virtual ssize_t Send(std::span<const iovec> pieces);
  virtual ssize_t Receive(std::span<std::byte> buffer);

  // What to poll for, once Send has not taken everything.
  virtual int16_t SendEvents() const { return POLLOUT; }
  // Whether Receive may have more to give, though the descriptor is not readable.
  virtual bool HasBufferedInput() const { return false; }

 private:
  const UniqueFd fd_;
};

}  // namespace daglane::tcp
