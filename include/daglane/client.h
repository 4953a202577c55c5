// Running graphs from C++. Link with -ldaglane.
//
//   auto client = daglane::Client::Start();
//   auto graph = client.Compile(daglane::LoadGraph("graph.yaml"));
//   daglane::Value y = graph.Execute(x).Get();
//
// Every class here is a handle: cheap to copy, safe to use from any thread, and cleaned up with its
// last copy. Failures throw daglane::Error.
#pragma once

#include <daglane/client_abi.h>
#include <daglane/graph_builder.h>

#include <chrono>
#include <iterator>

namespace daglane {

// The outputs of one execution, or the result of one call. They can be fetched in any order and any
// number of times. Dropping a Ref cancels nothing.
class Ref {
 public:
  // Empty, and so false.
  Ref() = default;
  explicit operator bool() const { return static_cast<bool>(handle_); }

  // Waits for the only output, or for a list of all. Throws the first that failed.
  Value Get() const { return Fetch({}); }
  // Waits for one output alone.
  Value Get(std::integral auto position) const { return Fetch(position); }
  Value Get(std::string_view name) const { return Fetch(name); }

  // Whether Get would return without waiting. These two never throw or allocate.
  bool Ready() const { return WaitFor(std::chrono::nanoseconds::zero()); }
  bool WaitFor(std::chrono::nanoseconds timeout) const {
    return daglane_ref_wait(handle_.get(), std::max<int64_t>(timeout.count(), 0)) != 0;
  }

  // The execution's tasks that have not started are skipped, and the outputs that need them fail
  // with kCancelled. It does not wait, and an ordinary call ignores it.
  void Cancel() const { daglane_ref_cancel(handle_.get()); }

 private:
  friend class Graph;
  friend class ActorHandle;

  explicit Ref(daglane_object* adopted) : handle_(adopted) {}

  Value Fetch(const Value& which) const {
    return detail::Checked(daglane_ref_get(handle_.get(), &which.raw()));
  }

  detail::Handle handle_;
};

// The steps of one request, for one thread at a time. The request ends when this is destroyed.
//
//   for (const daglane::Value& token : graph.Stream(prompt)) Print(token);
class StepStream {
 public:
  StepStream(StepStream&&) = default;
  StepStream& operator=(StepStream&&) = default;

  // Waits for the next step's only output, or for a list of all. Gives nothing after the last step,
  // and throws the error that has ended the request.
  std::optional<Value> Next() {
    if (!handle_) return std::nullopt;
    Value outputs = detail::Checked(daglane_stream_next(handle_.get()));
    if (outputs.size() == 0) return std::nullopt;
    return outputs.size() == 1 ? Value(outputs[0]) : std::move(outputs);
  }

  // Whether Next would return without waiting, once at most that long has passed.
  bool WaitFor(std::chrono::nanoseconds timeout) {
    return !handle_ || detail::Checked(daglane_stream_wait(handle_.get(),
                                                           std::max<int64_t>(timeout.count(), 0)))
                           .AsBool();
  }

  // Ends the request. It does not wait.
  void Close() { handle_ = {}; }

  class Iterator {
   public:
    explicit Iterator(StepStream& stream) : stream_(&stream), step_(stream.Next()) {}
    const Value& operator*() const { return step_.value(); }
    Iterator& operator++() { return step_ = stream_->Next(), *this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return !step_; }

   private:
    StepStream* stream_;
    std::optional<Value> step_;
  };
  Iterator begin() { return Iterator(*this); }
  static std::default_sentinel_t end() { return {}; }

 private:
  friend class Graph;

  StepStream(detail::Handle graph, daglane_object* adopted)
      : graph_(std::move(graph)), handle_(adopted) {}

  detail::Handle graph_;
  detail::Handle handle_;
};

// A timeline that is being written, until Stop or the end of its last handle.
class Trace {
 public:
  // Finishes the file, and returns how many steps are missing from it because they came too fast.
  int64_t Stop() const { return detail::Checked(daglane_trace_stop(handle_.get())).AsInt(); }

 private:
  friend class Graph;

  explicit Trace(daglane_object* adopted) : handle_(adopted) {}

  detail::Handle handle_;
};

// A running graph. It is torn down with its last handle, unless it is published.
class Graph {
 public:
  std::string_view name() const { return signature_["name"].AsString(); }
  // Lists of names, in order.
  std::span<const Value> inputs() const { return signature_["inputs"].AsList(); }
  std::span<const Value> outputs() const { return signature_["outputs"].AsList(); }

  // Starts an execution, after waiting for room if max_inflight are unfinished. It has read its
  // inputs when it returns. One of the wrong type or shape is refused here.
  template <std::convertible_to<Value>... Inputs>
  Ref Execute(Inputs&&... inputs) const {
    std::array<Value, sizeof...(Inputs)> values = {Value(std::forward<Inputs>(inputs))...};
    return Submit(values, -1);
  }

  // The same with inputs by name.
  Ref ExecuteNamed(std::span<const Value::Entry> inputs) const {
    const Value list =
        detail::Checked(daglane_graph_arrange(handle_.get(), &Value::Map(inputs).raw()));
    std::vector<Value> values(list.AsList().begin(), list.AsList().end());
    return Submit(values, -1);
  }
  Ref ExecuteNamed(std::initializer_list<Value::Entry> inputs) const {
    return ExecuteNamed(std::span(inputs.begin(), inputs.size()));
  }

  // Like Execute, but if there is no room it returns an empty Ref at once, with no exception or
  // allocation. A Value or Tensor that was moved in is then still the caller's.
  template <std::convertible_to<Value>... Inputs>
  Ref TryExecute(Inputs&&... inputs) const {
    std::array<Value, sizeof...(Inputs)> values = {Value(std::forward<Inputs>(inputs))...};
    Ref ref = Submit(values, 0);
    [[maybe_unused]] size_t next = 0;
    if (!ref) (GiveBack<Inputs>(inputs, values[next++]), ...);  // NOLINT(bugprone-use-after-move)
    return ref;
  }

  // Makes a request of a graph that repeats or has a generator, and never waits. If max_requests
  // are open, it gets its turn as it is read. For such a graph, Execute gives the last step's
  // outputs.
  template <std::convertible_to<Value>... Inputs>
  StepStream Stream(Inputs&&... inputs) const {
    std::array<Value, sizeof...(Inputs)> values = {Value(std::forward<Inputs>(inputs))...};
    daglane_object* stream = nullptr;
    detail::Checked(daglane_graph_stream(handle_.get(),
                                         reinterpret_cast<daglane_value*>(values.data()),
                                         values.size(), deadline_ns_, &stream));
    return {handle_, stream};
  }

  // The same graph, whose executions skip the tasks that have not started that long after they are
  // submitted. The outputs that need those fail with kDeadlinePassed.
  Graph WithDeadline(std::chrono::nanoseconds deadline) const {
    Graph limited = *this;
    limited.deadline_ns_ = std::max<int64_t>(deadline.count(), 0);
    return limited;
  }

  // Writes what every actor does from now on to a file that Perfetto opens.
  Trace StartTrace(std::string_view path) const {
    daglane_object* trace = nullptr;
    detail::Checked(daglane_graph_trace(handle_.get(), &Value(path).raw(), &trace));
    return Trace(trace);
  }

  // A tensor to fill and pass as input number `input`. Where possible it lies in the channel, so
  // that it reaches its readers with no copy. Write nothing to it once it has been passed.
  Tensor BorrowInput(DType dtype, Dims shape, size_t input = 0) const {
    return detail::Checked(daglane_graph_borrow(handle_.get(), input, static_cast<uint8_t>(dtype),
                                                shape.data(), shape.size()))
        .AsTensor();
  }

  // A descriptor for the caller's own poll or epoll; always the same, and not to be read or closed.
  // It is readable when an output arrives, and while an execution has finished whose Ref has not
  // been found ready, fetched or dropped since. Call this before each poll, since it takes in what
  // has arrived. From the first call on, each output costs its writer a system call.
  int ReadyFd() const {
    return static_cast<int>(detail::Checked(daglane_graph_ready_fd(handle_.get())).AsInt());
  }

  // Ends the graph and the actors that it declared; with `kill_actors`, also those that it used.
  // Results that have arrived stay valid, and the rest fail with kGraphClosed.
  void Teardown(bool kill_actors = false) const {
    detail::Checked(daglane_graph_teardown(handle_.get(), kill_actors ? 1 : 0));
  }

 private:
  friend class Client;

  Graph(Value signature, daglane_object* adopted, std::vector<detail::Handle> actors)
      : signature_(std::move(signature)), actors_(std::move(actors)), handle_(adopted) {}

  Ref Submit(std::span<Value> inputs, int64_t timeout_ns) const {
    daglane_object* ref = nullptr;
    detail::Checked(daglane_graph_execute(handle_.get(),
                                          reinterpret_cast<daglane_value*>(inputs.data()),
                                          inputs.size(), timeout_ns, deadline_ns_, &ref));
    return Ref(ref);
  }

  template <class Input>
  static void GiveBack([[maybe_unused]] std::remove_reference_t<Input>& input, Value& value) {
    if constexpr (std::is_same_v<Input, Value> || std::is_same_v<Input, Tensor>) {
      static_cast<Value&>(input) = std::move(value);
    }
  }

  Value signature_;
  std::vector<detail::Handle> actors_;
  detail::Handle handle_;
  int64_t deadline_ns_ = -1;
};

// An actor that stands apart from any graph. If this client created it and it is not detached, it
// is killed with its last handle; a graph that uses it holds one.
class ActorHandle {
 public:
  std::string_view name() const { return name_.AsString(); }

  // An ordinary call. It runs between the tasks of the actor's graphs.
  // One client's calls of an actor run in the order in which they were made.
  template <std::convertible_to<Value>... Args>
  Ref Call(std::string_view method, Args&&... args) const {
    return Call(method, {}, std::forward<Args>(args)...);
  }
  template <std::convertible_to<Value>... Args>
  Ref Call(std::string_view method, std::initializer_list<Value::Entry> kwargs,
           Args&&... args) const {
    const std::array<Value, sizeof...(Args)> values = {Value(std::forward<Args>(args))...};
    daglane_object* ref = nullptr;
    detail::Checked(daglane_actor_call(handle_.get(), &Value(method).raw(),
                                       &Value::List(values).raw(), &Value::Map(kwargs).raw(),
                                       &ref));
    return Ref(ref);
  }

  // A handle for each of the processes that stand behind this one.
  std::vector<ActorHandle> Replicas() const {
    std::vector<ActorHandle> all;
    while (true) {
      daglane_object* replica = nullptr;
      Value name = detail::Checked(daglane_actor_replica(handle_.get(), all.size(), &replica));
      if (name.is_null()) return all;
      all.push_back({std::move(name), replica});
    }
  }

  // Unfinished calls, and the graphs that use the actor, fail with kActorDied.
  void Kill() const { detail::Checked(daglane_actor_kill(handle_.get())); }

 private:
  friend class Client;
  friend class GraphBuilder;

  ActorHandle(Value name, daglane_object* adopted) : name_(std::move(name)), handle_(adopted) {}

  Value name_;
  detail::Handle handle_;
};

inline GraphActor GraphBuilder::Use(const ActorHandle& actor) {
  draft_->actors.push_back(actor.handle_);
  const Value replicas = actor.Replicas().size() == 1 ? Value(1) : Value();
  draft_->items.push_back(
      {"actors",
       Value::Map({{"name", actor.name()}, {"existing", actor.name()}, {"replicas", replicas}}),
       {}});
  return {draft_, actor.name()};
}

enum class Lifetime {
  // It ends with its last handle, or with this process.
  kOwned,
  // It belongs to the daemon, and any client can find it by name.
  kDetached,
};

// For a daemon that listens on TCP. An empty one is taken from DAGLANE_TOKEN_FILE or
// DAGLANE_TLS_CA.
struct ConnectOptions {
  std::string token_file{};
  // A file of the authorities to trust. Naming one turns TLS on.
  std::string tls_ca{};
};

// A connection to a daemon. It stays open while any graph or actor handle from it exists.
class Client {
 public:
  // Starts a private daemon, which ends with the connection or with this process.
  static Client Start() { return Client(Value(), {}); }

  // `address` is "unix:PATH", "HOST:PORT", or "default" for the socket of a plain `daglaned`. With
  // none it is DAGLANE_ADDRESS, and if that is unset too, this is Start().
  static Client Connect(std::string_view address = "", const ConnectOptions& options = {}) {
    return Client(address, options);
  }

  std::string address() const {
    return std::string(detail::Checked(daglane_client_address(handle_.get())).AsString());
  }

  // Compiles a graph and starts its actors. An owned graph is fed from this process through shared
  // memory. A detached one is published under its name, and is fed through the daemon.
  Graph Compile(const GraphBuilder& builder, Lifetime lifetime = Lifetime::kOwned) const {
    return Submit(builder, lifetime == Lifetime::kDetached ? 1 : 0);
  }

  // Publishes it as the next version of the graph that has its name, if there is one. The old
  // version finishes its requests, or goes on if this one does not start.
  Graph Replace(const GraphBuilder& builder) const { return Submit(builder, 2); }

  Graph FindGraph(std::string_view name) const {
    daglane_object* graph = nullptr;
    Value signature =
        detail::Checked(daglane_graph_find(handle_.get(), &Value(name).raw(), &graph));
    return {std::move(signature), graph, {}};
  }

  // Returns once the constructor has. With an empty name, the daemon makes one up.
  ActorHandle CreateActor(std::string_view name, const ActorOptions& options,
                          Lifetime lifetime = Lifetime::kOwned) const {
    daglane_object* actor = nullptr;
    Value given = detail::Checked(
        daglane_actor_create(handle_.get(), &detail::DescribeActor(name, options).raw(),
                             lifetime == Lifetime::kDetached ? 1 : 0, &actor));
    return {std::move(given), actor};
  }

  ActorHandle FindActor(std::string_view name) const {
    daglane_object* actor = nullptr;
    Value given = detail::Checked(daglane_actor_find(handle_.get(), &Value(name).raw(), &actor));
    return {std::move(given), actor};
  }

 private:
  Graph Submit(const GraphBuilder& builder, uint32_t publish) const {
    const detail::Draft& draft = *builder.draft_;
    daglane_object* graph = nullptr;
    Value signature = detail::Checked(daglane_graph_compile(
        handle_.get(), draft.file.get(), &draft.Fragment().raw(), publish, &graph));
    return {std::move(signature), graph, draft.actors};
  }

  explicit Client(const Value& address, const ConnectOptions& options) {
    const Value given =
        Value::Map({{"token_file", options.token_file}, {"tls_ca", options.tls_ca}});
    daglane_object* client = nullptr;
    detail::Checked(
        daglane_client_open(DAGLANE_ABI_VERSION, &address.raw(), &given.raw(), &client));
    handle_ = detail::Handle(client);
  }

  detail::Handle handle_;
};

}  // namespace daglane
