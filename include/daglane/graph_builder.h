// Defining a graph in C++. Everything here mirrors a field of the graph file.
//
//   daglane::GraphBuilder builder;
//   auto scale = builder.Actor("scale", {.cpp = "libscale.so:Scale"});
//   builder.Output(scale.Bind("Run", builder.Input("x")));
//
// A builder is for one thread at a time. Most faults are found when the graph is compiled.
#pragma once

#include <daglane/client_abi.h>
#include <daglane/tensor.h>

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace daglane {

enum class Transport { kAuto, kShm, kNccl, kCudaIpc };
enum class Device { kDefault, kCpu, kGpu };
enum class Fusion { kAggressive, kVertical, kOff };
enum class Order { kGraph, kClient, kNone };

// A word for each dimension, such as {"S0", "R"}.
using Layout = std::vector<std::string>;

struct TransportOptions {
  Device device = Device::kDefault;
  bool static_shape = false;
  bool direct_return = false;
};

// Relative paths are taken from the current directory.
struct ActorOptions {
  // "LIBRARY:CLASS". Without this or `python`, the actor runs built-in ops only.
  std::string cpp{};
  Value init{};
  std::string node{};
  std::optional<double> num_gpus{};
  std::vector<int64_t> gpu_ids{};
  std::vector<int64_t> cpu_ids{};
  std::string working_dir{};
  std::map<std::string, std::string> env_vars{};
  // How often it is constructed again if it dies, or -1 for always.
  int max_restarts = 0;
  // How many of its methods run at once.
  std::optional<int> max_concurrency{};
  // How many processes stand behind it. Each execution or call goes to the least busy.
  std::optional<int> replicas{};
  // It runs only on a node whose labels fit all of these, such as {{"zone", "in(a,b)"}}.
  std::map<std::string, std::string> label_selector{};
  // How long its worker keeps a core busy looking for work before it sleeps.
  std::optional<double> spin_seconds{};
  // "FILE.py:CLASS" or "MODULE:CLASS". Its constructor gets `init_args`, and then `init`, which is
  // taken as keywords if it is a map.
  std::string python{};
  std::vector<Value> init_args{};
  // By default it is the daemon's DAGLANE_PYTHON, or else `python` on the daemon's PATH.
  std::string py_executable{};
};

struct TensorType {
  std::optional<DType> dtype{};
  // -1 stands for a size that varies.
  std::optional<std::vector<int64_t>> shape{};
};

using InputOptions = TensorType;

struct MeshOptions {
  // One size or two. A line by default.
  std::vector<int64_t> shape{};
  // The most bytes of constants that one actor may hold.
  std::optional<int64_t> memory_budget{};
  // The seconds for a multiply-add, for a collective, and for a byte that an actor receives in one.
  std::optional<double> multiply_add{};
  std::optional<double> collective{};
  std::optional<double> byte{};
};

struct GraphOptions {
  std::optional<int> max_inflight{};
  std::optional<int64_t> max_unfetched_bytes{};
  std::optional<int64_t> slot_bytes{};
  std::optional<double> long_wait_seconds{};
  Fusion fusion = Fusion::kAggressive;
  // Those that `daglane top`, traces and metrics read.
  bool counters = true;
  // With kClient, this client's later calls and its other such graphs wait for an execution. With
  // kNone, an execution may overtake another.
  std::optional<Order> order{};
  // For a graph that streams: how many requests may be open.
  std::optional<int> max_requests{};
};

namespace detail {

template <class Items, class Convert>
Value ListOf(const Items& items, Convert convert) {
  return Value::Container(Value::Kind::kList, items.size(),
                          [&](size_t i) { return Value(convert(items[i])); });
}

template <class T>
Value ListOf(const std::vector<T>& items) {
  return ListOf(items, [](const T& item) { return item; });
}

inline Value DescribeType(const TensorType& type) {
  return Value::Map({{"dtype", type.dtype ? Name(*type.dtype) : Value()},
                     {"shape", type.shape ? ListOf(*type.shape) : Value()}});
}

// A null field counts as unset.
template <class T>
Value OrNull(const std::optional<T>& value) {
  return value ? Value(*value) : Value();
}

inline Value DescribeActor(std::string_view name, const ActorOptions& options) {
  auto map_of = [](const std::map<std::string, std::string>& entries) {
    return Value::Map(std::vector<Value::Entry>(entries.begin(), entries.end()));
  };
  std::vector<Value::Entry> fields = {
      {"name", name},
      {"init_args", Value::List(options.init_args)},
      {"node", options.node},
      {"label_selector", map_of(options.label_selector)},
      {"spin_seconds", OrNull(options.spin_seconds)},
      {"num_gpus", OrNull(options.num_gpus)},
      {"max_restarts", options.max_restarts},
      {"max_concurrency", OrNull(options.max_concurrency)},
      {"replicas", OrNull(options.replicas)},
      {"gpu_ids", ListOf(options.gpu_ids)},
      {"cpu_ids", ListOf(options.cpu_ids)},
      {"runtime_env", Value::Map({{"working_dir", options.working_dir},
                                  {"py_executable", options.py_executable},
                                  {"env_vars", map_of(options.env_vars)}})}};
  if (!options.cpp.empty()) fields.emplace_back("cpp", options.cpp);
  if (!options.python.empty()) fields.emplace_back("python", options.python);
  if (!options.init.is_null()) fields.emplace_back("init", options.init);
  return Value::Map(fields);
}

// What a builder has been told so far.
struct Draft {
  struct Item {
    // The list that it belongs to: "actors", "tasks" and so on.
    std::string_view section;
    Value definition;
    Value hint;
    Value layout{};
    Value when{};
  };

  // Tasks and constants without names get "Run", "Run_2", ...
  std::string FreshName(std::string_view stem) {
    std::string name(stem);
    for (int& count = names[name]; count++ != 0;) {
      name = std::string(stem) + "_" + std::to_string(count);
      if (names.emplace(name, 1).second) break;
    }
    return name;
  }

  Value Section(std::string_view section) const {
    std::vector<Value> definitions;
    for (const Item& item : items) {
      if (item.section != section) continue;
      std::vector<Value::Entry> fields = item.definition.AsEntries();
      if (!item.hint.is_null()) fields.emplace_back("with_tensor_transport", item.hint);
      if (!item.layout.is_null()) fields.emplace_back("layout", item.layout);
      if (!item.when.is_null()) fields.emplace_back("when", item.when);
      definitions.push_back(Value::Map(fields));
    }
    return Value::List(definitions);
  }

  // In the shape of a graph file.
  Value Fragment() const {
    return Value::Map({{"name", name},
                       {"actors", Section("actors")},
                       {"inputs", Section("inputs")},
                       {"constants", Section("constants")},
                       {"tasks", Section("tasks")},
                       {"groups", Section("groups")},
                       {"meshes", Section("meshes")},
                       {"outputs", Value::List(outputs)},
                       {"repeat", repeat},
                       {"options", options}});
  }

  // The graph file that all this adds to, if there is one.
  Handle file;
  std::string name;
  std::vector<Item> items;
  std::vector<Value> outputs;
  Value repeat;
  Value options;
  // The names of values, and how often each has been used as a stem.
  std::map<std::string, int> names;
  // The running actors that the graph uses, which must live as long as it does.
  std::vector<Handle> actors;
};

}  // namespace detail

class Operand;

// An input, a constant or a task's result.
class Symbol {
 public:
  const std::string& name() const { return name_; }

  // One result of a task that has several.
  Symbol operator[](int result) const {
    return {draft_, item_, name_ + "." + std::to_string(result)};
  }

  // For an input, or for every result of a task.
  Symbol WithTensorTransport(Transport transport = Transport::kAuto,
                             TransportOptions options = {}) const {
    constexpr const char* kTransports[] = {"auto", "shm", "nccl", "cuda_ipc"};
    constexpr const char* kDevices[] = {"default", "cpu", "gpu"};
    draft_->items[item_].hint = Value::Map({{"transport", kTransports[static_cast<int>(transport)]},
                                            {"device", kDevices[static_cast<int>(options.device)]},
                                            {"static_shape", options.static_shape},
                                            {"direct_return", options.direct_return}});
    return *this;
  }

  // Pins how it is spread over a mesh. For a task on one, [rank] is then an actor's part.
  Symbol WithLayout(const Layout& layout) const {
    draft_->items[item_].layout = detail::ListOf(layout);
    return *this;
  }

  // The task runs only if the condition is true. Otherwise all its results are skipped.
  inline Symbol When(const Symbol& condition) const;
  // A new result, which is this one, or `value` where this one was skipped.
  inline Symbol Otherwise(const Operand& value) const;

 private:
  friend class Operand;
  friend class GraphActor;
  friend class GraphBuilder;

  Symbol(std::shared_ptr<detail::Draft> draft, size_t item, std::string name)
      : draft_(std::move(draft)), item_(item), name_(std::move(name)) {}

  static Symbol Define(const std::shared_ptr<detail::Draft>& draft, std::string_view section,
                       Value definition) {
    std::string name(definition["name"].AsString());
    draft->names.emplace(name, 1);
    draft->items.push_back({section, std::move(definition), {}});
    return {draft, draft->items.size() - 1, std::move(name)};
  }

  std::shared_ptr<detail::Draft> draft_;
  size_t item_;
  std::string name_;
};

// A task's argument: a Symbol, or any value, which becomes a constant.
class Operand {
 public:
  Operand(Symbol symbol) : symbol_(std::move(symbol)) {}
  template <std::convertible_to<Value> T>
  Operand(const T& constant) : constant_(constant) {}

 private:
  friend class Symbol;
  friend class GraphActor;
  friend class GraphBuilder;

  std::string NameIn(const std::shared_ptr<detail::Draft>& draft) const {
    if (!symbol_) {
      const Value definition =
          Value::Map({{"name", draft->FreshName("constant")}, {"value", constant_}});
      return Symbol::Define(draft, "constants", definition).name();
    }
    if (symbol_->draft_ == draft) return symbol_->name();
    throw Error(ErrorCode::kInvalidArgument,
                "'" + symbol_->name() + "' belongs to another GraphBuilder");
  }

  std::optional<Symbol> symbol_;
  Value constant_;
};

inline Symbol Symbol::When(const Symbol& condition) const {
  detail::Draft::Item& item = draft_->items[item_];
  if (item.section != "tasks" || !item.when.is_null())
    throw Error(ErrorCode::kInvalidArgument,
                "'" + name_ + "' is not a task, or has a condition already");
  item.when = Operand(condition).NameIn(draft_);
  return *this;
}

inline Symbol Symbol::Otherwise(const Operand& value) const {
  const Value args = Value::List({name_, value.NameIn(draft_)});
  return Define(
      draft_, "tasks",
      Value::Map({{"name", draft_->FreshName("otherwise")}, {"op", "coalesce"}, {"args", args}}));
}

// It needs `until`, `max_steps` or both.
struct RepeatOptions {
  // Inputs, each with the result that takes its place in the next step.
  std::vector<std::pair<Symbol, Symbol>> feed{};
  // A result that is true in the last step.
  std::optional<Symbol> until{};
  std::optional<int64_t> max_steps{};
};

struct TaskOptions {
  // By default, the method's or op's, made unique.
  std::string name{};
  // For a method.
  std::vector<std::pair<std::string, Operand>> kwargs{};
  std::optional<int> num_returns{};
  // For softmax and argmax.
  std::optional<int64_t> dim{};
  // For a method: the name of a GraphBuilder::Group, in which it may call collectives.
  std::string group{};
  // For a method: the type of each result, which a mesh needs to know.
  std::vector<TensorType> returns{};
  // For a method on a mesh: how it takes each argument. By default they are whole.
  std::vector<Layout> arg_layouts{};
  // For a method: one call serves up to this many executions, and waits this long for them to come.
  std::optional<int> batch{};
  std::optional<double> max_wait_seconds{};
  // For a method: of the executions that are waiting for it, only each client's newest runs it.
  std::optional<bool> latest{};
};

struct CollectiveOptions {
  std::string name{};
  // As in a graph file, such as {{"reduce", "max"}, {"dim", -1}}.
  std::vector<Value::Entry> attrs{};
};

struct FoldOptions {
  std::string name{};
  // A built-in one, or one that DAGLANE_REDUCER has registered.
  std::string reducer = "sum";
  Value params{};
  // An actor's name. By default, that of the first argument.
  std::string actor{};
};

// An actor as one graph sees it, or a mesh of them. Its methods run in the order in which they are
// bound.
class GraphActor {
 public:
  template <std::convertible_to<Operand>... Args>
  Symbol Bind(std::string_view method, const Args&... args) const {
    return AddTask("method", method, {}, {Operand(args)...});
  }
  template <std::convertible_to<Operand>... Args>
  Symbol Bind(std::string_view method, const TaskOptions& options, const Args&... args) const {
    return AddTask("method", method, options, {Operand(args)...});
  }

  // A built-in op, such as "linear".
  template <std::convertible_to<Operand>... Args>
  Symbol Op(std::string_view op, const Args&... args) const {
    return AddTask("op", op, {}, {Operand(args)...});
  }
  template <std::convertible_to<Operand>... Args>
  Symbol Op(std::string_view op, const TaskOptions& options, const Args&... args) const {
    return AddTask("op", op, options, {Operand(args)...});
  }

 private:
  friend class GraphBuilder;

  GraphActor(std::shared_ptr<detail::Draft> draft, std::string_view name,
             std::string_view field = "actor")
      : draft_(std::move(draft)), name_(name), field_(field) {}

  Symbol AddTask(std::string_view kind, std::string_view callee, const TaskOptions& options,
                 const std::vector<Operand>& args) const {
    std::vector<Value::Entry> kwargs;
    kwargs.reserve(options.kwargs.size());
    for (const auto& [keyword, operand] : options.kwargs)
      kwargs.emplace_back(keyword, operand.NameIn(draft_));
    return Symbol::Define(
        draft_, "tasks",
        Value::Map(
            {{"name", options.name.empty() ? draft_->FreshName(callee) : options.name},
             {field_, name_},
             {kind, callee},
             {"args", detail::ListOf(args, [&](const Operand& arg) { return arg.NameIn(draft_); })},
             {"kwargs", Value::Map(kwargs)},
             {"attrs", options.dim ? Value::Map({{"dim", *options.dim}}) : Value()},
             {"group", options.group},
             {"batch", detail::OrNull(options.batch)},
             {"max_wait_seconds", detail::OrNull(options.max_wait_seconds)},
             {"latest", detail::OrNull(options.latest)},
             {"returns", detail::ListOf(options.returns, detail::DescribeType)},
             {"arg_layouts",
              detail::ListOf(options.arg_layouts,
                             [](const Layout& layout) { return detail::ListOf(layout); })},
             {"num_returns", detail::OrNull(options.num_returns)}}));
  }

  std::shared_ptr<detail::Draft> draft_;
  std::string name_;
  // "actor" or "mesh".
  std::string_view field_;
};

class ActorHandle;

class GraphBuilder {
 public:
  // A graph needs a name only to be published.
  explicit GraphBuilder(std::string name = "") { draft_->name = std::move(name); }
  GraphBuilder(GraphBuilder&&) = default;
  GraphBuilder& operator=(GraphBuilder&&) = default;

  // An actor that starts and ends with the graph.
  GraphActor Actor(std::string_view name, const ActorOptions& options = {}) {
    draft_->items.push_back({"actors", detail::DescribeActor(name, options), {}});
    return {draft_, name};
  }

  // The same, for the Python class "FILE.py:CLASS" or "MODULE:CLASS".
  GraphActor PythonActor(std::string_view name, std::string_view code, ActorOptions options = {}) {
    options.python = code;
    return Actor(name, options);
  }

  // An actor that is running already. Defined in <daglane/client.h>.
  inline GraphActor Use(const ActorHandle& actor);

  Symbol Input(std::string_view name, const InputOptions& options = {}) {
    const Value type = detail::DescribeType(options);
    return Symbol::Define(
        draft_, "inputs",
        Value::Map({{"name", name}, {"dtype", type["dtype"]}, {"shape", type["shape"]}}));
  }

  Symbol Constant(std::string_view name, const Value& value) {
    return Symbol::Define(draft_, "constants", Value::Map({{"name", name}, {"value", value}}));
  }

  // A tensor from a .npy file, or the one called `key` from a safetensors file.
  Symbol ConstantFile(std::string_view name, std::string_view path, std::string_view key = "") {
    return Symbol::Define(draft_, "constants",
                          Value::Map({{"name", name}, {"file", path}, {"key", key}}));
  }

  // A built-in op that the compiler places.
  template <class... Args>
  Symbol Op(std::string_view op, const Args&... args) {
    return GraphActor(draft_, "").Op(op, args...);
  }

  // Actors in rank order. An op on the mesh is sharded over them, and a method is called on each.
  GraphActor Mesh(std::string_view name, const std::vector<GraphActor>& actors,
                  const MeshOptions& options = {}) {
    const Value costs = Value::Map({{"multiply_add", detail::OrNull(options.multiply_add)},
                                    {"collective", detail::OrNull(options.collective)},
                                    {"byte", detail::OrNull(options.byte)}});
    draft_->items.push_back({"meshes",
                             Value::Map({{"name", name},
                                         {"actors", NamesOf(actors)},
                                         {"shape", detail::ListOf(options.shape)},
                                         {"memory_budget", detail::OrNull(options.memory_budget)},
                                         {"costs", costs}}),
                             {}});
    return {draft_, name, "mesh"};
  }

  // Such as "all_reduce". Each argument is a result of a different actor, which gets result [rank].
  Symbol Collective(std::string_view op, const std::vector<Symbol>& args,
                    const CollectiveOptions& options = {}) {
    return AddJointTask(op, options.name, args, {{"attrs", Value::Map(options.attrs)}});
  }

  // Folds one execution's values, or those of all executions so far.
  Symbol Reduce(const std::vector<Symbol>& args, const FoldOptions& options = {}) {
    return AddFold("reduce", args, options);
  }
  Symbol Accumulate(const std::vector<Symbol>& args, const FoldOptions& options = {}) {
    return AddFold("accumulate", args, options);
  }

  // Actors, in rank order, whose calls can run together; see TaskOptions::group.
  void Group(std::string_view name, const std::vector<GraphActor>& actors) {
    draft_->items.push_back(
        {"groups", Value::Map({{"name", name}, {"actors", NamesOf(actors)}}), {}});
  }

  // Adds to the graph's outputs.
  void Output(const Symbol& result) {
    draft_->outputs.emplace_back(Operand(result).NameIn(draft_));
  }

  // Makes each request a stream of executions, its steps.
  void Repeat(const RepeatOptions& options) {
    auto name_of = [this](const Symbol& symbol) { return Operand(symbol).NameIn(draft_); };
    std::vector<Value::Entry> feed;
    feed.reserve(options.feed.size());
    for (const auto& [input, result] : options.feed)
      feed.emplace_back(input.name(), name_of(result));
    draft_->repeat = Value::Map({{"feed", Value::Map(feed)},
                                 {"until", options.until ? name_of(*options.until) : Value()},
                                 {"max_steps", detail::OrNull(options.max_steps)}});
  }

  void SetOptions(const GraphOptions& options) {
    constexpr const char* kFusions[] = {"aggressive", "vertical", "off"};
    constexpr const char* kOrders[] = {"graph", "client", "none"};
    const Value order = options.order ? Value(kOrders[static_cast<int>(*options.order)]) : Value();
    draft_->options =
        Value::Map({{"fusion", kFusions[static_cast<int>(options.fusion)]},
                    {"counters", options.counters},
                    {"order", order},
                    {"max_requests", detail::OrNull(options.max_requests)},
                    {"max_inflight", detail::OrNull(options.max_inflight)},
                    {"max_unfetched_bytes", detail::OrNull(options.max_unfetched_bytes)},
                    {"slot_bytes", detail::OrNull(options.slot_bytes)},
                    {"long_wait_seconds", detail::OrNull(options.long_wait_seconds)}});
  }

 private:
  friend class Client;
  friend GraphBuilder LoadGraph(std::string_view path);

  static Value NamesOf(const std::vector<GraphActor>& actors) {
    return detail::ListOf(actors, [](const GraphActor& actor) { return actor.name_; });
  }

  Symbol AddJointTask(std::string_view op, const std::string& name, const std::vector<Symbol>& args,
                      std::vector<Value::Entry> fields) {
    fields.emplace_back("name", name.empty() ? draft_->FreshName(op) : name);
    fields.emplace_back("op", op);
    fields.emplace_back(
        "args", detail::ListOf(args, [&](const Operand& arg) { return arg.NameIn(draft_); }));
    return Symbol::Define(draft_, "tasks", Value::Map(fields));
  }

  Symbol AddFold(std::string_view op, const std::vector<Symbol>& args, const FoldOptions& options) {
    return AddJointTask(
        op, options.name, args,
        {{"actor", options.actor},
         {"reducer", Value::Map({{"name", options.reducer}, {"params", options.params}})}});
  }

  std::shared_ptr<detail::Draft> draft_ = std::make_shared<detail::Draft>();
};

// A builder that starts with what a YAML or JSON graph file holds.
inline GraphBuilder LoadGraph(std::string_view path) {
  GraphBuilder builder;
  daglane_object* file = nullptr;
  detail::Checked(daglane_file_load(&Value(path).raw(), &file));
  builder.draft_->file = detail::Handle(file);
  return builder;
}

}  // namespace daglane
