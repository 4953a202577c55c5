#include "transport/tcp/tls_socket.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <array>
#include <atomic>
#include <cstring>
#include <mutex>
#include <string>

#include "transport/tcp/wire.h"

namespace daglane::tcp {
namespace {

constexpr size_t kRecordBytes = SSL3_RT_MAX_PLAIN_LENGTH;
// So much is encrypted for each system call that sends, and read by each that receives.
constexpr size_t kBurstBytes = 8 * kRecordBytes;
// One call of Send takes no more than about this, so that the thread can do other things.
constexpr size_t kLargestSend = size_t{4} << 20;
// One key may protect only so many records, and OpenSSL leaves the counting to its caller.
constexpr uint64_t kBytesForEachKey = uint64_t{16} << 20;

class TlsSocket final : public Socket {
 public:
  TlsSocket(UniqueFd fd, std::string_view key, Role role)
      : Socket(std::move(fd)), key_(key), role_(role) {}

  // False if there is no memory.
  bool Start() {
    static SSL_CTX* const kContext = MakeContext();
    static const BIO_METHOD* const kMethod = MakeMethod();
    if (kContext == nullptr || kMethod == nullptr) return false;
    session_.reset(SSL_new(kContext));
    BIO* const bio = session_ != nullptr ? BIO_new(kMethod) : nullptr;
    if (bio == nullptr) return false;
    BIO_set_data(bio, this);
    BIO_set_init(bio, 1);
    SSL_set_bio(session_.get(), bio, bio);
    SSL_set_app_data(session_.get(), this);
    // A server has no certificate and a client trusts none, so only the key can authenticate them.
    if (role_ == Role::kClient) SSL_set_verify(session_.get(), SSL_VERIFY_PEER, nullptr);
    role_ == Role::kClient ? SSL_set_connect_state(session_.get())
                           : SSL_set_accept_state(session_.get());
    return true;
  }

  ssize_t Send(std::span<const iovec> pieces) override {
    const std::scoped_lock lock(mutex_);
    if (!IsEstablished(Role::kClient)) return ResultOf(0, has_failed_ || has_output_ended_);
    // Bytes count as taken only once their records have left, so that no record is left waiting.
    size_t taken = 0;
    while (Flush()) {
      taken += std::exchange(encrypted_, 0);
      if (taken < kLargestSend) encrypted_ = Encrypt(pieces, taken);
      if (encrypted_ == 0) break;
    }
    return ResultOf(taken, has_failed_ || has_output_ended_);
  }

  ssize_t Receive(std::span<std::byte> buffer) override {
    const std::scoped_lock lock(mutex_);
    if (!IsEstablished(Role::kServer)) return ResultOf(0, has_failed_);
    size_t given = 0;
    for (bool has_more = true; has_more && given < buffer.size(); has_buffered_input_ = has_more) {
      size_t count = 0;
      has_more =
          Check(SSL_read_ex(session_.get(), &buffer[given], buffer.size() - given, &count)) &&
          SSL_has_pending(session_.get()) == 1;
      given += count;
    }
    return ResultOf(given, has_failed_);
  }

  int16_t SendEvents() const override { return is_established_ ? POLLOUT : POLLIN; }
  bool HasBufferedInput() const override { return has_buffered_input_; }

 private:
  static SSL_CTX* MakeContext() {
    SSL_CTX* const context = SSL_CTX_new(TLS_method());
    if (context == nullptr) return nullptr;
    SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
    SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256");

    SSL_CTX_set_num_tickets(context, 0);
    // Values carry their sizes, so a connection that is cut short gives no wrong one.
    SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_read_ahead(context, 1);
    SSL_CTX_set_default_read_buffer_len(context, kBurstBytes);
    SSL_CTX_set_psk_client_callback(context, [](SSL* session, const char* /*hint*/, char* identity,
                                                unsigned room, unsigned char* key, unsigned size) {
      std::strncpy(identity, "daglane", room);
      return CopyKey(session, key, size);
    });
    SSL_CTX_set_psk_server_callback(
        context, [](SSL* session, const char* /*identity*/, unsigned char* key, unsigned size) {
          return CopyKey(session, key, size);
        });
    return context;
  }

  static unsigned CopyKey(SSL* session, unsigned char* key, unsigned size) {
    return static_cast<TlsSocket*>(SSL_get_app_data(session))
        ->key_.copy(reinterpret_cast<char*>(key), size);
  }

  // OpenSSL's own BIO for sockets would send each record apart, and could raise SIGPIPE.
  static BIO_METHOD* MakeMethod() {
    BIO_METHOD* const method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "daglane");
    if (method == nullptr) return nullptr;
    BIO_meth_set_write(method, [](BIO* bio, const char* bytes, int size) {
      static_cast<TlsSocket*>(BIO_get_data(bio))->unsent_.append(bytes, size);
      return size;
    });
    BIO_meth_set_read(method, [](BIO* bio, char* bytes, int size) {
      auto& socket = *static_cast<TlsSocket*>(BIO_get_data(bio));
      const ssize_t count = recv(socket.fd(), bytes, size, MSG_DONTWAIT);
      socket.has_input_ended_ = !StillOpen(count);
      count < 0 && !socket.has_input_ended_ ? BIO_set_retry_read(bio) : BIO_clear_retry_flags(bio);
      return static_cast<int>(count);
    });
    BIO_meth_set_ctrl(method,
                      [](BIO* /*bio*/, int command, long /*number*/, void* /*pointer*/) -> long {
                        return command == BIO_CTRL_FLUSH ? 1 : 0;
                      });
    return method;
  }

  // The rest require the mutex.

  // Only the end that has that role takes the handshake further.
  bool IsEstablished(Role driver) {
    if (is_established_ || has_failed_ || role_ != driver) return is_established_;
    is_established_ = Check(SSL_do_handshake(session_.get()));
    Flush();
    return is_established_;
  }

  // Says whether a call of OpenSSL's has succeeded.
  bool Check(int result) {
    if (result == 1) return true;
    if (SSL_get_error(session_.get(), result) == SSL_ERROR_WANT_READ) return false;
    ERR_clear_error();
    if (!has_input_ended_) shutdown(fd(), SHUT_RDWR);
    has_failed_ = true;
    return false;
  }

  // Encrypts some of the bytes after the first `skip`, and returns how many.
  size_t Encrypt(std::span<const iovec> pieces, size_t skip) {
    size_t total = 0;
    size_t num_gathered = 0;
    auto write = [&](const char* bytes, size_t size) {
      size_t written = 0;
      if (size != 0) Check(SSL_write_ex(session_.get(), bytes, size, &written));
      total += written;
    };
    // Small pieces share a record.
    std::array<char, kRecordBytes> gathered;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    for (const iovec& piece : pieces) {
      std::string_view bytes(static_cast<const char*>(piece.iov_base), piece.iov_len);
      bytes.remove_prefix(std::min(skip, piece.iov_len));
      skip -= std::min(skip, piece.iov_len);
      if (bytes.size() > gathered.size() - num_gathered) {
        write(gathered.data(), std::exchange(num_gathered, 0));
        write(bytes.data(), std::min(bytes.size(), kBurstBytes));
        break;
      }
      num_gathered += bytes.copy(gathered.data() + num_gathered, bytes.size());
    }
    write(gathered.data(), num_gathered);
    bytes_under_key_ += total;
    if (bytes_under_key_ >= kBytesForEachKey) {
      SSL_key_update(session_.get(), SSL_KEY_UPDATE_NOT_REQUESTED);
      bytes_under_key_ = 0;
    }
    return total;
  }

  // Says whether all that has been encrypted has left.
  bool Flush() {
    while (num_sent_ < unsent_.size()) {
      const ssize_t count =
          send(fd(), &unsent_[num_sent_], unsent_.size() - num_sent_, MSG_DONTWAIT | MSG_NOSIGNAL);
      has_output_ended_ = !StillOpen(count);
      if (count <= 0) return false;
      num_sent_ += count;
    }
    unsent_.clear();
    num_sent_ = 0;
    return true;
  }

  // As a system call gives it.
  static ssize_t ResultOf(size_t count, bool has_ended) {
    errno = has_ended ? ECONNRESET : EAGAIN;
    return count != 0 ? static_cast<ssize_t>(count) : -1;
  }

  const std::string key_;
  const Role role_;
  std::atomic<bool> is_established_ = false;
  std::atomic<bool> has_buffered_input_ = false;

  std::mutex mutex_;
  std::unique_ptr<SSL, decltype(&SSL_free)> session_{nullptr, SSL_free};
  // Records, of which the first `num_sent_` bytes have left. They hold `encrypted_` of the
  // caller's.
  std::string unsent_;
  size_t num_sent_ = 0;
  size_t encrypted_ = 0;
  uint64_t bytes_under_key_ = 0;
  bool has_input_ended_ = false;
  bool has_output_ended_ = false;
  bool has_failed_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Socket>> OpenTlsSocket(UniqueFd fd, std::string_view key,
                                                      Socket::Role role) {
  auto socket = std::make_unique<TlsSocket>(std::move(fd), key, role);
  if (socket->Start()) return socket;
  ERR_clear_error();
  return absl::ResourceExhaustedError("OpenSSL cannot start a TLS session");
}

}  // namespace daglane::tcp
