#include "core/value/json_reader.h"

#include <nlohmann/json.hpp>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace daglane::cli {
namespace {

using Json = nlohmann::json;

class ValueBuilder final : public Json::json_sax_t {
 public:
  absl::StatusOr<Value> Result() && {
    if (!fault_.ok()) return fault_;
    return std::move(values_.back());
  }

  bool null() override { return Add({}); }
  bool boolean(bool value) override { return Add(value); }
  bool number_integer(int64_t value) override { return Add(value); }
  bool number_unsigned(uint64_t value) override {
    return std::in_range<int64_t>(value) ? Add(value) : TooLarge(absl::StrCat(value));
  }
  bool number_float(double value, const std::string& text) override {
    return text.find_first_of(".eE") != std::string::npos ? Add(value) : TooLarge(text);
  }
  bool string(std::string& text) override { return Add(text); }
  bool binary(Json::binary_t& /*bytes*/) override { return Fail("JSON has no bytes"); }
  bool start_array(size_t /*size*/) override { return Open(); }
  bool start_object(size_t /*size*/) override { return Open(); }
  bool end_array() override { return Close(Value::Kind::kList); }
  bool end_object() override { return Close(Value::Kind::kMap); }
  bool key(std::string& text) override {
    return open_.back().keys.insert(text).second ? Add(text) : Fail(Quote(text) + " appears twice");
  }

  bool parse_error(size_t position, const std::string& token,
                   const Json::exception& error) override {
    if (token.ends_with('N') || token.ends_with('I')) {
      return Fail(absl::StrCat("it is not JSON at character ", position,
                               ": write NaN and Infinity in double quotes"));
    }
    const std::string_view what = error.what();
    // The library's message starts with its own code and its idea of the position.
    const size_t dash = what.find(" - ");
    const std::string_view cause =
        what.substr(dash != std::string_view::npos ? dash + 3 : what.find("] ") + 2);
    return Fail(absl::StrCat("it is not JSON at character ", position, ": ",
                             Printable(cause.substr(0, 200))));
  }

 private:
  struct Unfinished {
    // Where its children start in `values_`.
    size_t start;
    absl::flat_hash_set<std::string> keys;
  };

  bool Add(Value value) {
    values_.push_back(std::move(value));
    return true;
  }

  bool Fail(std::string_view why) {
    fault_ = BadArgument(why);
    return false;
  }

  bool TooLarge(std::string_view digits) {
    return Fail(absl::StrCat(
        digits, " does not fit in a signed 64-bit integer; use a .npy file for uint64"));
  }

  bool Open() {
    if (open_.size() == kMaxDepth) return Fail("lists and maps may nest at most 64 deep");
    open_.push_back({values_.size()});
    return true;
  }

  bool Close(Value::Kind kind) {
    const size_t start = open_.back().start;
    open_.pop_back();
    Value container = Value::Container(kind, values_.size() - start,
                                       [&](size_t i) { return std::move(values_[start + i]); });
    values_.resize(start);
    return Add(std::move(container));
  }

  std::vector<Value> values_;
  std::vector<Unfinished> open_;
  absl::Status fault_;
};

}  // namespace

absl::StatusOr<Value> ReadJson(std::string_view text) {
  ValueBuilder builder;
  Json::sax_parse(text, &builder);
  return std::move(builder).Result();
}

}  // namespace daglane::cli
