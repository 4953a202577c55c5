#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/ops/elementwise_reduce.h"
#include "core/ops/reducer_registry.h"
#include "core/ops/shape_inference.h"
#include "core/value/convert.h"
#include "core/value/element_types.h"
#include "core/value/python_type_tag.h"

namespace daglane {
namespace {

using Kind = Value::Kind;

template <class... Parts>
[[noreturn]] void Refuse(const Parts&... parts) {
  throw Error(ErrorCode::kInvalidArgument, absl::StrCat(parts...));
}

// A tensor, or one made of a number or of lists of numbers.
Tensor ToTensor(const Value& value, std::optional<DType> dtype = std::nullopt) {
  if (value.is_tensor()) return dtype ? Convert(value.AsTensor(), *dtype) : value.AsTensor();
  absl::StatusOr<Tensor> tensor = TensorFromNumbers(value, dtype);
  if (!tensor.ok() || value.kind() == Kind::kString)
    Refuse("expected numbers or a tensor, but got ", DescribeValue(value));
  return *std::move(tensor);
}

Tensor ToReal(const Value& value, std::optional<DType> dtype = std::nullopt) {
  if (value.is_tensor() && CategoryOf(value.AsTensor().dtype()) == Category::kComplex)
    Refuse("complex numbers have no order");
  return ToTensor(value, dtype);
}

// `a` with `leaf(x, y)` in the place of each number or tensor x, where y is at that place in `b`.
template <class Leaf>
Value Zip(const Value& a, const Value& b, const Leaf& leaf) {
  if (a.kind() < Kind::kList && b.kind() < Kind::kList) return leaf(a, b);
  if (a.kind() != b.kind() || a.size() != b.size())
    Refuse(DescribeValue(b), " does not match ", DescribeValue(a), " in kind and length");
  if (PythonTypeOf(a) == PythonType::kPickled) Refuse("a Python object needs a reducer of its own");
  const std::span<const Value> children = Value::Children(a.raw());
  return WithPythonType(Value::Container(a.kind(), children.size(),
                                         [&](size_t i) {
                                           if (a.kind() == Kind::kList)
                                             return Zip(a[i], b[i], leaf);
                                           return i % 2 == 0
                                                      ? children[i]
                                                      : Zip(children[i], b[a.KeyAt(i / 2)], leaf);
                                         }),
                        PythonTypeOf(a));
}

template <class Leaf>
Value MapLeaves(const Value& value, const Leaf& leaf) {
  return Zip(value, value, [&](const Value& each, const Value& /*same*/) { return leaf(each); });
}

// As a number if `model` is one, and otherwise with its Python type.
Value Like(const Value& model, const Tensor& tensor) {
  if (!model.is_tensor()) return PlainNumber(tensor);
  return WithPythonType(tensor,
                        IsTorch(PythonTypeOf(model)) ? PythonType::kTorch : PythonTypeOf(model));
}

Value CombineLeaves(Reduction reduce, const Value& a, const Value& b) {
  const bool plain = !a.is_tensor() && !b.is_tensor();
  const std::optional<DType> common =
      plain && (a.kind() == Kind::kFloat || b.kind() == Kind::kFloat)
          ? std::optional(DType::kFloat64)
          : std::nullopt;
  const Tensor x = ToTensor(a, common);
  const Tensor y = ToTensor(b, common);
  if (x.dtype() != y.dtype() || !std::ranges::equal(x.shape(), y.shape()))
    Refuse(DescribeValue(b), " does not match ", DescribeValue(a));
  const Tensor out = Tensor::Empty(x.dtype(), x.shape());
  Combine({reduce, x.dtype()}, std::array{x.data<std::byte>().data(), y.data<std::byte>().data()},
          x.num_elements(), static_cast<std::byte*>(out.raw().data));
  return Like(a, out);
}

class ElementWise : public Reducer {
 public:
  explicit ElementWise(Reduction reduce) : reduce_(reduce) {}

  // As in NumPy, a sum of bools counts them.
  Value Lift(int64_t /*rank*/, Value value) override {
    return MapLeaves(value, [&](const Value& leaf) {
      const Tensor tensor = ToTensor(leaf);
      if (const absl::Status possible = CheckReduction(reduce_, tensor.dtype()); !possible.ok())
        Refuse(possible.message());
      const bool counts = reduce_ == Reduction::kSum && tensor.dtype() == DType::kBool;
      return counts ? Like(leaf, Convert(tensor, DType::kInt64)) : leaf;
    });
  }

  Value Reduce(Value left, Value right) override {
    return Zip(left, right,
               [&](const Value& a, const Value& b) { return CombineLeaves(reduce_, a, b); });
  }

 private:
  Reduction reduce_;
};

// An update is the sums in double precision, how many went into them, and the dtype of each mean.
class Mean final : public Reducer {
 public:
  Value Lift(int64_t /*rank*/, Value value) override {
    auto widen = [](const Value& leaf) {
      const Tensor tensor = ToTensor(leaf);
      return Like(leaf, Convert(tensor, CategoryOf(tensor.dtype()) == Category::kComplex
                                            ? DType::kComplex128
                                            : DType::kFloat64));
    };
    auto result_type = [](const Value& leaf) {
      const DType dtype = ToTensor(leaf).dtype();
      return Value(
          static_cast<int>(CategoryOf(dtype) >= Category::kFloat ? dtype : DType::kFloat64));
    };
    return Value::List({MapLeaves(value, widen), 1, MapLeaves(value, result_type)});
  }

  Value Reduce(Value left, Value right) override {
    return Value::List(
        {sum_.Reduce(left[0], right[0]), left[1].AsInt() + right[1].AsInt(), left[2]});
  }

  Value Finish(Value state) override {
    return Zip(state[0], state[2], [&](const Value& sum, const Value& dtype) {
      Tensor mean = ToTensor(sum).Clone();
      for (double& part :
           std::span(static_cast<double*>(mean.raw().data), mean.num_bytes() / sizeof(double)))
        part /= state[1].AsFloat();
      return Like(sum, Convert(std::move(mean), static_cast<DType>(dtype.AsInt())));
    });
  }

 private:
  ElementWise sum_{Reduction::kSum};
};

// An update is a vector of at most k, largest first. A NaN counts as the largest.
class TopK final : public Reducer {
 public:
  explicit TopK(const Value& k) : k_(k.kind() == Kind::kInt ? k.AsInt() : 0) {
    if (k_ < 1) Refuse("k must be an integer, 1 or more");
  }

  Value Lift(int64_t /*rank*/, Value value) override { return Largest(std::array{ToReal(value)}); }

  Value Reduce(Value left, Value right) override {
    // An empty list has no dtype worth keeping.
    if (left.AsTensor().num_elements() == 0) return right;
    if (right.AsTensor().num_elements() == 0) return left;
    const DType common = PromoteTypes(ValueType::Of(left), ValueType::Of(right));
    return Largest(std::array{ToTensor(left, common), ToTensor(right, common)});
  }

 private:
  Value Largest(std::span<const Tensor> tensors) const {
    const DType dtype = tensors[0].dtype();
    Value largest;
    VisitDType(WideType(dtype), [&]<class T>(T) {
      if constexpr (std::is_arithmetic_v<T>) {
        std::vector<T> all;
        for (const Tensor& tensor : tensors) {
          const Tensor wide = Convert(tensor, WideType(dtype));
          all.insert(all.end(), wide.data<T>().begin(), wide.data<T>().end());
        }
        const int64_t kept = std::min(k_, std::ssize(all));
        std::ranges::partial_sort(all, all.begin() + kept, [](T a, T b) {
          return a > b || (std::isnan(a) && !std::isnan(b));
        });
        largest = Convert(Tensor::Of(std::span(all).first(kept), {kept}), dtype);
      }
    });
    return WithPythonType(std::move(largest), IsTorch(PythonTypeOf(tensors[0]))
                                                  ? PythonType::kTorch
                                                  : PythonType::kPlain);
  }

  int64_t k_;
};

// As in NumPy, a bin includes its lower edge, the last its upper edge too, and the rest is dropped.
class Histogram final : public ElementWise {
 public:
  explicit Histogram(const Value& edges)
      : ElementWise(Reduction::kSum), edges_(ToReal(edges, DType::kFloat64)) {
    const std::span<const double> all = edges_.data<double>();
    if (edges_.rank() != 1 || all.size() < 2 ||
        std::ranges::adjacent_find(all, std::not_fn(std::less())) != all.end())
      Refuse("edges must be two or more numbers that rise");
  }

  Value Lift(int64_t /*rank*/, Value value) override {
    const std::span<const double> edges = edges_.data<double>();
    std::vector<int64_t> counts(edges.size() - 1);
    const Tensor samples = ToReal(value, DType::kFloat64);
    for (const double sample : samples.data<double>()) {
      if (sample >= edges.front() && sample <= edges.back())
        ++counts[std::upper_bound(edges.begin(), edges.end() - 1, sample) - edges.begin() - 1];
    }
    return Tensor::Of(counts, {std::ssize(counts)});
  }

 private:
  Tensor edges_;
};

// An update is a list of [rank, latest value], sorted by rank. A null input leaves its rank's entry
// as it was.
class LowWatermark final : public Reducer {
 public:
  Value Lift(int64_t rank, Value value) override {
    if (value.is_null()) return Value::List({});
    const Tensor number = ToReal(value);
    if (number.rank() != 0) Refuse("a watermark is one number or null, not ", DescribeValue(value));
    const DType dtype =
        CategoryOf(number.dtype()) == Category::kFloat ? DType::kFloat64 : DType::kInt64;
    return Value::List({Value::List({rank, PlainNumber(Convert(number, dtype))})});
  }

  Value Reduce(Value left, Value right) override {
    std::vector<Value> latest;
    auto rank_of = [](const Value& entry) { return entry[0].AsInt(); };
    std::ranges::set_union(right.AsList(), left.AsList(), std::back_inserter(latest), {}, rank_of,
                           rank_of);
    return Value::List(latest);
  }

  Value Finish(Value state) override {
    Value lowest;
    for (const Value& entry : state.AsList())
      lowest = lowest.is_null() ? entry[1] : CombineLeaves(Reduction::kMin, lowest, entry[1]);
    return lowest;
  }
};

template <class Class, class... Args>
ReducerFactory WithoutParameters(std::string name, Args... args) {
  return {std::move(name), [=](const Value& params) {
            if (!params.is_null() && (params.kind() != Kind::kMap || params.size() != 0))
              Refuse("it takes no params");
            return std::make_unique<Class>(args...);
          }};
}

template <class Class>
ReducerFactory WithParameter(std::string name, std::string_view key) {
  return {std::move(name), [=](const Value& params) {
            if (params.kind() != Kind::kMap || params.size() != 1 || params.KeyAt(0) != key)
              Refuse("its params must be ", Quote(key), " and nothing else");
            return std::make_unique<Class>(params[0]);
          }};
}

}  // namespace

std::vector<ReducerFactory> BuiltInReducers() {
  return {WithoutParameters<ElementWise>("sum", Reduction::kSum),
          WithoutParameters<ElementWise>("min", Reduction::kMin),
          WithoutParameters<ElementWise>("max", Reduction::kMax),
          WithoutParameters<Mean>("mean"),
          WithParameter<TopK>("top_k", "k"),
          WithParameter<Histogram>("histogram", "edges"),
          WithoutParameters<LowWatermark>("low_watermark")};
}

}  // namespace daglane
