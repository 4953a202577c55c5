#include "core/value/json_reader.h"

#include <algorithm>
#include <array>
#include <limits>
#include <nlohmann/json.hpp>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace daglane::cli {
namespace {

using Json = nlohmann::json;

// The parser knows nothing of the NaN and Infinity that Python writes, so it is given nulls for
// those.
struct StrictJson {
  explicit StrictJson(std::string_view original) {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    const std::array<std::pair<std::string_view, Value>, 4> words = {
        {{"null", {}},
         {"NaN", std::numeric_limits<double>::quiet_NaN()},
         {"Infinity", kInfinity},
         {"-Infinity", -kInfinity}}};
    for (bool in_string = false; !original.empty();) {
      const auto* word =
          in_string ? words.end() : std::ranges::find_if(words, [&](const auto& each) {
            return original.starts_with(each.first);
          });
      if (word != words.end()) {
        if (word->first.size() < 4) longer_after.push_back(text.size());
        text.append("null").append(std::max<size_t>(word->first.size(), 4) - 4, ' ');
        nulls.push_back(word->second);
        original.remove_prefix(word->first.size());
        continue;
      }
      const std::string_view next = original.substr(0, in_string && original[0] == '\\' ? 2 : 1);
      in_string ^= next == "\"";
      text += next;
      original.remove_prefix(next.size());
    }
  }

  size_t OriginalPosition(size_t position) const {
    return position - (std::ranges::lower_bound(longer_after, position) - longer_after.begin());
  }

  std::string text;
  // What each null stands for.
  std::vector<Value> nulls;
  // The positions at which `text` has gained a character.
  std::vector<size_t> longer_after;
};

class ValueBuilder final : public Json::json_sax_t {
 public:
  explicit ValueBuilder(const StrictJson& json) : json_(json) {}

  absl::StatusOr<Value> Result() && {
    if (!fault_.ok()) return fault_;
    return std::move(values_.back());
  }

  bool null() override { return Add(json_.nulls.at(num_nulls_++)); }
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

  bool parse_error(size_t position, const std::string& /*token*/,
                   const Json::exception& error) override {
    const std::string_view what = error.what();
    // The library's message starts with its own code and its idea of the position.
    const size_t dash = what.find(" - ");
    const std::string_view cause =
        what.substr(dash != std::string_view::npos ? dash + 3 : what.find("] ") + 2);
    return Fail(absl::StrCat("it is not JSON at character ", json_.OriginalPosition(position), ": ",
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

  const StrictJson& json_;
  size_t num_nulls_ = 0;
  std::vector<Value> values_;
  std::vector<Unfinished> open_;
  absl::Status fault_;
};

}  // namespace

absl::StatusOr<Value> ReadJson(std::string_view text) {
  const StrictJson json(text);
  ValueBuilder builder(json);
  Json::sax_parse(json.text, &builder);
  return std::move(builder).Result();
}

}  // namespace daglane::cli
