// Hashes and secrets, from OpenSSL.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace daglane {

using Digest = std::array<char, 32>;

inline std::string_view BytesOf(const Digest& digest) { return {digest.data(), digest.size()}; }

class Sha256 {
 public:
  Sha256();

  void Add(std::string_view bytes);
  Digest Finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

// HMAC-SHA-256.
Digest Sign(std::string_view secret, std::string_view message);

// How long it takes says nothing of where they differ, or of whether their lengths do.
bool SecretsMatch(std::string_view a, std::string_view b);

// Nobody can guess these.
Digest RandomBytes();
// 32 hexadecimal digits.
std::string RandomId();
// Never 0.
uint32_t RandomNumber();

}  // namespace daglane
