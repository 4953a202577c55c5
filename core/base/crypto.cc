#include "core/base/crypto.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include <cstring>

#include "absl/log/check.h"
#include "absl/strings/escaping.h"

namespace daglane {
namespace {

unsigned char* Unsigned(Digest& digest) { return reinterpret_cast<unsigned char*>(digest.data()); }

}  // namespace

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  CHECK(context_ != nullptr && EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr) == 1);
}

void Sha256::Add(std::string_view bytes) {
  CHECK(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1);
}

Digest Sha256::Finish() {
  Digest digest{};
  CHECK(EVP_DigestFinal_ex(context_.get(), Unsigned(digest), nullptr) == 1);
  return digest;
}

Digest Sign(std::string_view secret, std::string_view message) {
  Digest digest{};
  CHECK(HMAC(EVP_sha256(), secret.data(), static_cast<int>(secret.size()),
             reinterpret_cast<const unsigned char*>(message.data()), message.size(),
             Unsigned(digest), nullptr) != nullptr);
  return digest;
}

bool SecretsMatch(std::string_view a, std::string_view b) {
  constexpr std::string_view kAnyKey = "daglane";
  return CRYPTO_memcmp(Sign(kAnyKey, a).data(), Sign(kAnyKey, b).data(), sizeof(Digest)) == 0;
}

Digest RandomBytes() {
  Digest bytes{};
  CHECK(RAND_bytes(Unsigned(bytes), sizeof bytes) == 1);
  return bytes;
}

std::string RandomId() { return absl::BytesToHexString(BytesOf(RandomBytes()).substr(16)); }

uint32_t RandomNumber() {
  uint32_t number = 0;
  while (number == 0) std::memcpy(&number, RandomBytes().data(), sizeof number);
  return number;
}

}  // namespace daglane
