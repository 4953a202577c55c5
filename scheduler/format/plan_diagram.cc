#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "core/base/text.h"
#include "core/value/proto_codec.h"
#include "scheduler/format/plan_format.h"
#include "scheduler/format/serving_text.h"
#include "scheduler/ir/plan_queries.h"

namespace daglane::scheduler {
namespace {

using Lines = std::vector<std::string>;

// What both notations draw. Identifiers are made up, so that users' names appear only in labels.
struct Diagram {
  struct Vertex {
    std::string id;
    Lines label;
  };
  struct Box {
    Lines label;
    std::vector<Vertex> vertices;
  };
  struct Arrow {
    std::string from;
    std::string to;
    Lines label;
  };

  std::vector<Vertex> terminals;
  std::vector<Box> actors;
  std::vector<Arrow> arrows;
  // Why the transports were chosen. An arrow gives the number of its reason, counted from 1.
  std::vector<std::string> reasons;
};

Lines EdgeLabel(const v1::Plan& plan, const v1::Edge& edge, size_t reason, ChannelDetails details) {
  const v1::PlannedValue& value = plan.values(edge.value());
  const std::string type = TypeFromProto(value).ToString();
  Lines lines = {absl::StrCat(value.name(), type.empty() ? "" : ": ", type),
                 absl::StrCat(TransportName(edge.transport()), " (", reason, ")")};
  if (details == ChannelDetails::kShown && edge.has_channel() &&
      edge.transport() != v1::TRANSPORT_INTRA_PROCESS) {
    const v1::Channel& channel = plan.channels(edge.channel());
    lines.push_back(
        absl::StrCat(Count(channel.depth(), "slot"), " of ", FormatBytes(channel.slot_bytes())));
  }
  return lines;
}

Lines Legend(const Diagram& diagram) {
  constexpr size_t kWidth = 72;
  Lines lines;
  for (size_t number = 1; const std::string& reason : diagram.reasons) {
    lines.push_back(absl::StrCat("(", number++, ")"));
    for (const std::string_view word : absl::StrSplit(reason, ' ')) {
      if (lines.back().size() + word.size() > kWidth) lines.emplace_back();
      absl::StrAppend(&lines.back(), lines.back().empty() ? "" : " ", word);
    }
  }
  return lines;
}

Diagram Lay(const v1::Plan& plan, ChannelDetails details) {
  Diagram diagram;
  absl::flat_hash_map<std::pair<int, int>, const v1::Edge*> edges;
  for (const v1::Edge& edge : plan.edges()) edges[{edge.value(), edge.reader()}] = &edge;
  std::vector<std::string> makers(plan.values_size());
  absl::flat_hash_map<std::string_view, size_t> reason_numbers;
  auto connect = [&](int value, int reader, const std::string& to) {
    // A constant has no edge.
    const auto found = edges.find(std::pair(value, reader));
    if (found == edges.end()) return;
    const v1::Edge& edge = *found->second;
    const auto [reason, is_new] = reason_numbers.emplace(edge.reason(), reason_numbers.size() + 1);
    if (is_new) diagram.reasons.push_back(edge.reason());
    diagram.arrows.push_back({makers[value], to, EdgeLabel(plan, edge, reason->second, details)});
  };

  for (const v1::Placement& actor : plan.actors()) {
    diagram.actors.push_back(
        {{absl::StrCat(actor.name(), " on ", actor.node(), actor.gpus().empty() ? "" : ", ",
                       absl::StrJoin(actor.gpus(), ", "))}});
    std::ranges::copy(ServingPhrases(plan, actor), std::back_inserter(diagram.actors.back().label));
  }
  for (const int input : plan.inputs()) {
    makers[input] = absl::StrCat("input", input);
    diagram.terminals.push_back({makers[input], {plan.values(input).name()}});
  }
  for (int i = 0; i < plan.tasks_size(); ++i) {
    const v1::PlannedTask& task = plan.tasks(i);
    const std::string id = absl::StrCat("task", i);
    diagram.actors[task.actor()].vertices.push_back(
        {id, {task.name(), absl::StrCat(task.has_op() ? task.op() : task.method(), "()")}});
    std::ranges::copy(ServingPhrases(plan, task),
                      std::back_inserter(diagram.actors[task.actor()].vertices.back().label));
    absl::flat_hash_set<int> drawn;
    for (const int arg : task.args()) {
      if (drawn.insert(arg).second) connect(arg, task.actor(), id);
    }
    for (const int result : task.results()) makers[result] = id;
  }
  for (const int output : plan.outputs()) {
    diagram.terminals.push_back({absl::StrCat("output", output), {plan.values(output).name()}});
    connect(output, kClient, diagram.terminals.back().id);
  }
  auto terminal = [&](int output) { return absl::StrCat("output", plan.outputs(output)); };
  for (const v1::Steps::Feed& feed : plan.steps().feeds())
    diagram.arrows.push_back(
        {terminal(feed.output()), makers[plan.inputs(feed.input())], {"next step"}});
  if (plan.steps().has_until())
    diagram.terminals[plan.inputs_size() + plan.steps().until()].label.emplace_back(
        "ends the request");
  return diagram;
}

std::string DotLabel(const Lines& lines) {
  auto escape = [](std::string* out, const std::string& line) {
    *out += absl::StrReplaceAll(Printable(line), {{"\\", "\\\\"}, {"\"", "\\\""}, {"&", "&amp;"}});
  };
  return absl::StrCat("label=\"", absl::StrJoin(lines, "\\n", escape), "\"");
}

// Mermaid reads markup, Markdown and directives even inside quotes, so all but the plainest
// punctuation becomes a character code.
std::string MermaidLabel(const Lines& lines) {
  auto escape = [](std::string* out, const std::string& line) {
    for (const char c : Printable(line)) {
      const bool plain =
          !absl::ascii_ispunct(c) || std::string_view(".,:'()-").find(c) != std::string_view::npos;
      absl::StrAppend(out, plain ? std::string(1, c) : absl::StrCat("#", int{c}, ";"));
    }
  };
  return absl::StrCat("\"", absl::StrJoin(lines, "<br>", escape), "\"");
}

}  // namespace

std::string FormatPlanDot(const v1::Plan& plan, ChannelDetails details) {
  const Diagram diagram = Lay(plan, details);
  std::string text = "digraph plan {\n  node [shape=box];\n  edge [fontsize=10];\n";
  for (const Diagram::Vertex& vertex : diagram.terminals) {
    absl::StrAppend(&text, "  ", vertex.id, " [shape=oval, ", DotLabel(vertex.label), "];\n");
  }
  for (size_t i = 0; i < diagram.actors.size(); ++i) {
    absl::StrAppend(&text, "  subgraph cluster", i, " {\n    labeljust=l; ",
                    DotLabel(diagram.actors[i].label), ";\n");
    for (const Diagram::Vertex& vertex : diagram.actors[i].vertices) {
      absl::StrAppend(&text, "    ", vertex.id, " [", DotLabel(vertex.label), "];\n");
    }
    text += "  }\n";
  }
  for (const Diagram::Arrow& arrow : diagram.arrows) {
    absl::StrAppend(&text, "  ", arrow.from, " -> ", arrow.to, " [", DotLabel(arrow.label), "];\n");
  }
  if (!diagram.reasons.empty())
    absl::StrAppend(&text, "  fontsize=10; ", DotLabel(Legend(diagram)), ";\n");
  return text + "}\n";
}

std::string FormatPlanMermaid(const v1::Plan& plan, ChannelDetails details) {
  const Diagram diagram = Lay(plan, details);
  std::string text = "flowchart TD\n";
  for (const Diagram::Vertex& vertex : diagram.terminals) {
    absl::StrAppend(&text, "  ", vertex.id, "([", MermaidLabel(vertex.label), "])\n");
  }
  for (size_t i = 0; i < diagram.actors.size(); ++i) {
    absl::StrAppend(&text, "  subgraph actor", i, "[", MermaidLabel(diagram.actors[i].label),
                    "]\n");
    for (const Diagram::Vertex& vertex : diagram.actors[i].vertices) {
      absl::StrAppend(&text, "    ", vertex.id, "[", MermaidLabel(vertex.label), "]\n");
    }
    text += "  end\n";
  }
  for (const Diagram::Arrow& arrow : diagram.arrows) {
    absl::StrAppend(&text, "  ", arrow.from, " -->|", MermaidLabel(arrow.label), "| ", arrow.to,
                    "\n");
  }
  if (!diagram.reasons.empty())
    absl::StrAppend(&text, "  reasons[", MermaidLabel(Legend(diagram)), "]\n");
  return text;
}

}  // namespace daglane::scheduler
