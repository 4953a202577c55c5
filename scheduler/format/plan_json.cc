#include <ranges>

#include "core/value/list_of.h"
#include "core/value/proto_codec.h"
#include "scheduler/format/plan_format.h"
#include "scheduler/ir/plan_queries.h"

namespace daglane::scheduler {
namespace {

Value GroupToValue(const v1::Plan& plan, const v1::Meeting& meeting) {
  auto actor_name = [&](int actor) { return NameOf(plan, actor); };
  return Value::Map(
      {{"actors", ListOf(plan.communicators(meeting.communicator()).actors(), actor_name)},
       {"backend", TransportName(BackendOf(plan, meeting))},
       {"reason", meeting.reason()}});
}

Value TaskNames(const v1::Plan& plan, const v1::Step& step) {
  return ListOf(TasksOf(step), [&](int task) { return Value(plan.tasks(task).name()); });
}

Value StepToValue(const v1::Plan& plan, const v1::Step& step) {
  if (step.has_run()) {
    return Value::Map({{"run", plan.tasks(step.run()).name()}, {"tasks", TaskNames(plan, step)}});
  }
  const int channel = ChannelOf(step);
  return Value::Map(
      {{step.has_send() ? "send" : "receive", plan.values(plan.channels(channel).value()).name()},
       {"channel", channel}});
}

Value PartitionsToValue(const v1::Plan& plan) {
  std::vector<Value> partitions;
  for (int actor = 0; actor < plan.actors_size(); ++actor) {
    for (const v1::Step& step : plan.programs(actor).steps()) {
      if (!step.has_run() || !IsFusible(plan.tasks(step.run()))) continue;
      partitions.push_back(
          Value::Map({{"actor", NameOf(plan, actor)}, {"tasks", TaskNames(plan, step)}}));
    }
  }
  return Value::List(partitions);
}

Value TaskToValue(const v1::Plan& plan, const v1::PlannedTask& planned) {
  auto value_name = [&](int value) { return Value(plan.values(value).name()); };
  std::vector<Value::Entry> fields = {{"name", planned.name()},
                                      {"actor", NameOf(plan, planned.actor())},
                                      planned.has_op() ? Value::Entry("op", planned.op())
                                                       : Value::Entry("method", planned.method()),
                                      {"reads", ListOf(planned.args(), value_name)},
                                      {"results", ListOf(planned.results(), value_name)}};
  if (planned.has_meeting()) fields.emplace_back("group", GroupToValue(plan, planned.meeting()));
  if (planned.control() == v1::PlannedTask::CONTROL_CONDITION)
    fields.emplace_back("when", value_name(*planned.args().rbegin()));
  if (planned.batch() != 0) {
    fields.emplace_back("batch", planned.batch());
    fields.emplace_back("max_wait_seconds", planned.max_wait_seconds());
  }
  if (planned.latest()) fields.emplace_back("latest", true);
  if (planned.generator()) fields.emplace_back("generator", true);
  if (planned.has_fold()) fields.emplace_back("reducer", planned.fold().reducer().name());
  return Value::Map(fields);
}

Value StepsToValue(const v1::Plan& plan) {
  const v1::Steps& steps = plan.steps();
  auto output = [&](int position) { return Value(plan.values(plan.outputs(position)).name()); };
  std::vector<Value::Entry> feed;
  for (const v1::Steps::Feed& each : steps.feeds())
    feed.emplace_back(plan.values(plan.inputs(each.input())).name(), output(each.output()));
  return Value::Map({{"feed", Value::Map(feed)},
                     {"until", steps.has_until() ? output(steps.until()) : Value()},
                     {"max_steps", steps.has_max_steps() ? Value(steps.max_steps()) : Value()},
                     {"max_requests", plan.options().max_requests()}});
}

Value ShardingToValue(const v1::Sharding& sharding) {
  auto transfer = [](const v1::Sharding::Transfer& step) {
    return Value::Map({{"value", step.value()},
                       {"op", step.op()},
                       {"from", step.from()},
                       {"to", step.to()},
                       {"bytes", step.bytes()},
                       {"seconds", step.seconds()}});
  };
  auto choice = [&](const v1::Sharding::Choice& chosen) {
    return Value::Map({{"task", chosen.task()},
                       {"strategy", chosen.strategy()},
                       {"args", ListOf(chosen.args())},
                       {"result", chosen.result()},
                       {"transfers", ListOf(chosen.transfers(), transfer)},
                       {"seconds", chosen.seconds()},
                       {"weight_bytes", chosen.weight_bytes()},
                       {"dropped", ListOf(chosen.dropped())}});
  };
  const v1::MeshDef& mesh = sharding.mesh();
  return Value::Map({{"name", mesh.name()},
                     {"actors", ListOf(mesh.actors())},
                     {"shape", ListOf(mesh.shape())},
                     {"costs", Value::Map({{"multiply_add", mesh.costs().multiply_add()},
                                           {"collective", mesh.costs().collective()},
                                           {"byte", mesh.costs().byte()}})},
                     {"seconds", sharding.seconds()},
                     {"weight_bytes", sharding.weight_bytes()},
                     {"received_bytes", sharding.received_bytes()},
                     {"is_optimal", sharding.is_optimal()},
                     {"choices", ListOf(sharding.choices(), choice)}});
}

}  // namespace

Value PlanToValue(const v1::Plan& plan) {
  auto actor_name = [&](int actor) { return NameOf(plan, actor); };
  auto value_name = [&](int value) { return Value(plan.values(value).name()); };

  auto typed = [&](int index) {
    const ValueType type = TypeFromProto(plan.values(index));
    return Value::Map({{"name", value_name(index)},
                       {"dtype", type.dtype ? Name(*type.dtype) : Value()},
                       {"shape", type.shape ? ListOf(*type.shape) : Value()}});
  };
  auto step = [&](const v1::Step& planned) { return StepToValue(plan, planned); };
  auto actor = [&](int index) {
    const v1::Placement& placement = plan.actors(index);
    std::vector<Value::Entry> fields = {{"name", placement.name()},
                                        {"node", placement.node()},
                                        {"gpus", ListOf(placement.gpus())},
                                        {"gpu_share", placement.gpu_share()},
                                        {"program", ListOf(plan.programs(index).steps(), step)}};
    if (placement.has_replica()) fields.emplace_back("replica", placement.replica().index());
    if (placement.max_concurrency() > 1)
      fields.emplace_back("max_concurrency", placement.max_concurrency());
    return Value::Map(fields);
  };
  auto task = [&](const v1::PlannedTask& planned) { return TaskToValue(plan, planned); };
  auto carries_data = [&](const v1::Edge& planned) {
    return plan.values(planned.value()).origin() != v1::PlannedValue::ORIGIN_START;
  };
  auto edge = [&](const v1::Edge& planned) {
    return Value::Map({{"value", value_name(planned.value())},
                       {"writer", actor_name(planned.writer())},
                       {"reader", actor_name(planned.reader())},
                       {"transport", TransportName(planned.transport())},
                       {"reason", planned.reason()},
                       {"channel", planned.has_channel() ? Value(planned.channel()) : Value()}});
  };
  auto channel = [&](const v1::Channel& planned) {
    return Value::Map({{"value", value_name(planned.value())},
                       {"transport", TransportName(planned.transport())},
                       {"writer", actor_name(planned.writer())},
                       {"readers", ListOf(planned.readers(), actor_name)},
                       {"depth", planned.depth()},
                       {"slot_bytes", planned.slot_bytes()}});
  };
  auto communicator = [&](const v1::Communicator& planned) {
    return Value::Map({{"backend", TransportName(planned.backend())},
                       {"actors", ListOf(planned.actors(), actor_name)}});
  };

  const int num_outputs = plan.has_steps() ? plan.steps().num_outputs()
                                           : plan.outputs_size() - plan.copied_outputs_size();
  return Value::Map({{"name", plan.name()},
                     {"max_inflight", plan.options().max_inflight()},
                     {"steps", plan.has_steps() ? StepsToValue(plan) : Value()},
                     {"inputs", ListOf(plan.inputs(), typed)},
                     {"outputs", ListOf(plan.outputs() | std::views::take(num_outputs), typed)},
                     {"actors", ListOf(std::views::iota(0, plan.actors_size()), actor)},
                     {"tasks", ListOf(plan.tasks(), task)},
                     {"edges", ListOf(plan.edges() | std::views::filter(carries_data), edge)},
                     {"channels", ListOf(plan.channels(), channel)},
                     {"communicators", ListOf(plan.communicators(), communicator)},
                     {"partitions", PartitionsToValue(plan)},
                     {"meshes", ListOf(plan.shardings(), ShardingToValue)},
                     {"warnings", ListOf(plan.warnings())}});
}

}  // namespace daglane::scheduler
