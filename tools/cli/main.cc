// daglane: the command line.
#include <CLI/CLI.hpp>
#include <iostream>
#include <map>
#include <set>

#include "absl/log/initialize.h"
#include "absl/strings/str_split.h"
#include "client/rpc/address.h"
#include "core/base/duration.h"
#include "core/base/environment.h"
#include "core/base/limits.h"
#include "core/base/subprocess.h"
#include "core/base/text.h"
#include "tools/cli/commands.h"
#include "tools/cli/completion.h"

namespace daglane::cli {
namespace {

using Command = absl::Status (*)(const Flags&);

// What a command uses if it is given no address.
constexpr std::string_view kDefaultDaemon = "the socket of a plain `daglaned`";
constexpr std::string_view kFoundDaemons =
    "a plain `daglaned`, and the private daemons of your scripts";

absl::Status PrintCompletion(const Flags& flags) {
  std::cout << CompletionScript(flags.target);
  return absl::OkStatus();
}

// The help shows them as {a,b}.
std::vector<std::string> Choices(const CLI::Option& option) {
  const std::string type = option.get_type_name();
  const size_t start = type.find('{') + 1;
  if (start == 0) return {};
  return absl::StrSplit(type.substr(start, type.find('}') - start), ',');
}

Syntax SyntaxOf(const CLI::App* parser) {
  Syntax syntax{.command = parser->get_name()};
  for (const CLI::Option* option : parser->get_options()) {
    if (option->nonpositional()) {
      syntax.flags.push_back(
          {option->get_name(), option->get_expected_min() > 0, Choices(*option)});
    } else if (option->get_name() == "NAME") {
      syntax.takes_name = true;
    } else {
      syntax.choices = Choices(*option);
    }
  }
  return syntax;
}

// Seconds, or a number with a unit, such as 20ms.
CLI::Option* TakeDuration(CLI::Option* option, double least, double most) {
  return option->transform(DurationToSeconds)
      ->check(CLI::Range(least, most).description(""))
      ->type_name("DURATION");
}

class Parser {
 public:
  Parser() {
    app_.set_version_flag("--version", std::string(kVersion));
    app_.require_subcommand(0, 1);
    app_.footer(
        "Exit status: 0 done; 1 an execution failed, or the daemon refused or was unreachable; "
        "2 a bad call or graph.");

    CLI::App& run =
        Add("run", Run, "Compile a graph, execute it, print its outputs and tear it down.");
    AddGraphFile(run);
    AddExecutionFlags(run);
    AddAddress(run, "a private daemon that ends with this command");
    run.footer("Example: daglane run graph.yaml --input x=[1,2,3] --input w=weights.npy");

    CLI::App& plan =
        Add("plan", Plan,
            "Show placement, transports and programs. Needs no daemon, GPU or actor code.");
    AddGraphFile(plan);
    plan.add_option("--cluster", flags_.cluster_file,
                    "The nodes and GPUs to plan for, with the client on the first. The default is "
                    "this machine.")
        ->type_name("FILE");
    plan.add_option("--format", flags_.format, "How to show it.")
        ->transform(CLI::IsMember({"text", "json", "dot", "mermaid"}, CLI::ignore_case))
        ->capture_default_str();
    plan.add_flag_callback(
        "--json", [this] { flags_.format = "json"; }, "The same as --format json.");
    plan.footer(
        "Example: daglane plan graph.yaml --cluster cluster.yaml --format dot | dot -Tsvg > "
        "plan.svg");

    CLI::App& calibrate =
        Add("calibrate", Calibrate,
            "Measure the costs of a graph's meshes, where their actors would run.");
    AddGraphFile(calibrate);
    calibrate.add_flag("--json", flags_.json, "Print one JSON object.");
    AddAddress(calibrate, "a private daemon that ends with this command");

    AddSubmit();
    CLI::App& exec =
        Add("exec", Exec, "Execute a graph that was submitted, and print its outputs.");
    exec.add_option("NAME", flags_.target, "The graph's name.")->required();
    AddExecutionFlags(exec);
    AddAddress(exec);

    CLI::App& teardown =
        Add("teardown", Teardown, "End a graph and the actors that it declared, or end one actor.");
    AddName(teardown);
    teardown.add_flag("--kill-actors", flags_.kill_actors,
                      "Also end the existing actors that the graph uses.");
    AddAddress(teardown);

    AddInspecting("list", List, "List the cluster's graphs and actors.");
    AddName(AddInspecting("describe", Describe,
                          "Show a graph's state, workers and plan, or an actor's state."));
    CLI::App& logs =
        AddInspecting("logs", Logs, "Print what a graph's actors, or one actor, have printed.");
    AddName(logs);
    logs.add_flag("-f,--follow", flags_.follow, "Go on printing until it has ended.");
    logs.add_flag("-t,--times", flags_.times,
                  "Put the time before each line, and sort the lines by it.");
    AddAddress(Add("ping", Ping, "Exit with 0 if the daemon answers. It asks no other node."));
    TakeDuration(
        AddRemote("nodes", Nodes, "List the nodes and their GPUs.")
            .add_option("--wait", flags_.wait_seconds,
                        "Wait this long for all of them to answer, and fail if one does not."),
        0.001, 1e6);
    AddOperationCommands();
    Add("completion", PrintCompletion, "Print a script that completes commands in a shell.")
        .footer("Example: source <(daglane completion bash)")
        ->add_option("SHELL", flags_.target, "Which shell.")
        ->required()
        ->check(CLI::IsMember({"bash", "zsh", "fish"}));
  }

  int Main(int argc, char** argv) {
    if (argc > 1 && std::string_view(argv[1]) == "__complete") {
      PrintCandidates({argv + 2, argv + argc});
      return 0;
    }
    if (argc > 1 && argv[1][0] != '-' && !commands_.contains(argv[1])) {
      std::cerr << "daglane: there is no command " << Quote(argv[1]) << "."
                << Suggest(argv[1], commands_,
                           [](const auto& entry) { return std::string_view(entry.first); })
                << '\n';
      return 2;
    }
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : 2;
    }
    if (app_.get_subcommands().empty()) {
      std::cerr << app_.help();
      return 2;
    }
    const Command command = commands_.at(app_.get_subcommands()[0]->get_name());
    if (flags_.address.empty()) flags_.address = FromEnvironment("DAGLANE_ADDRESS");
    if (flags_.address.empty() && use_default_daemon_.contains(app_.get_subcommands()[0]))
      flags_.address = client::kDefaultAddress;

    absl::Status status = command(flags_);
    if (!std::cout.flush()) status.Update(absl::InternalError("cannot write to standard output."));
    if (status.ok()) return 0;
    std::cerr << "daglane: " << status.message() << '\n';
    return absl::IsInvalidArgument(status) || absl::IsFailedPrecondition(status) ? 2 : 1;
  }

 private:
  void PrintCandidates(const std::vector<std::string>& words) const {
    std::vector<Syntax> commands(commands_.size());
    std::ranges::transform(app_.get_subcommands({}), commands.begin(), SyntaxOf);
    for (const std::string& each : Complete(commands, words)) std::cout << each << '\n';
  }

  void AddSubmit() {
    CLI::App& submit = AddRemote(
        "submit", Submit, "Start a graph that stays up under its name, and print that name.");
    AddGraphFile(submit);
    submit.add_option("--name", flags_.name, "Publish it under this name, in place of the file's.")
        ->type_name("NAME");
    CLI::Option* replace = submit.add_flag(
        "--replace", flags_.replace,
        "If that name is taken, start this as its next version, and move new requests to it.");
    TakeDuration(
        submit.add_option(
            "--drain", flags_.drain_seconds,
            "How long the old version may take to finish its requests. The default is 60s."),
        0, 1e9)
        ->needs(replace);
  }

  void AddOperationCommands() {
    CLI::App& top = AddInspecting(
        "top", Top, "Show what graphs, actors and channels are doing, live. Press q to quit.");
    top.add_option("NAME", flags_.target, "Only this graph.");
    TakeDuration(top.add_option("--interval", flags_.interval_seconds,
                                "The time between screens. The default is 1s."),
                 0.001, 1e6);
    top.add_option("--count", flags_.count, "Print this many, and exit.")
        ->check(CLI::Range(1, 1'000'000'000).description(""))
        ->type_name("N");

    CLI::App& trace = Add("trace", Trace, "Write a timeline of a running graph, for Perfetto.");
    trace.add_option("NAME", flags_.target, "The graph's name.")->required();
    trace.add_option("FILE", flags_.trace_file, "Where to write it, as JSON.")->required();
    TakeDuration(
        trace.add_option("--seconds", flags_.trace_seconds, "For how long. The default is 5s."),
        0.001, 1e6);
    AddAddress(trace, kFoundDaemons);

    AddName(AddInspecting("stack", Stack, "Print where an actor is, or each actor of a graph."));
    CLI::App& debug =
        Add("debug", Debug, "Attach pdb to a Python actor that is at a breakpoint().");
    AddName(debug);
    AddAddress(debug, kFoundDaemons);

    CLI::App& doctor =
        Add("doctor", RunDoctor,
            "Check each node's limits, workers, GPUs and peers, and say what to fix.");
    doctor.add_flag("--json", flags_.json, "Print one JSON object.");
    AddAddress(doctor, "a plain `daglaned` if one is running, or else a private daemon");
  }

  CLI::App& Add(const std::string& name, Command command, const std::string& description) {
    commands_[name] = command;
    return *app_.add_subcommand(name, description);
  }

  CLI::App& AddRemote(const std::string& name, Command command, const std::string& description,
                      std::string_view fallback = kDefaultDaemon) {
    CLI::App& parser = Add(name, command, description);
    parser.add_flag("--json", flags_.json, "Print one JSON object.");
    AddAddress(parser, fallback);
    return parser;
  }

  CLI::App& AddInspecting(const std::string& name, Command command,
                          const std::string& description) {
    return AddRemote(name, command, description, kFoundDaemons);
  }

  void AddGraphFile(CLI::App& parser) {
    parser.add_option("GRAPH", flags_.target, "A graph file, in YAML or JSON.")
        ->required()
        ->type_name("FILE");
  }

  void AddName(CLI::App& parser) {
    parser
        .add_option("NAME", flags_.target,
                    "A graph's or an actor's name, as `daglane list` shows it.")
        ->required();
  }

  void AddAddress(CLI::App& parser, std::string_view fallback = kDefaultDaemon) {
    if (fallback == kDefaultDaemon) use_default_daemon_.insert(&parser);
    parser
        .add_option(
            "--address", flags_.address,
            "The daemon, as unix:PATH, HOST:PORT or `default`. Without this or DAGLANE_ADDRESS: " +
                std::string(fallback) + ".")
        ->type_name("ADDRESS");
    parser
        .add_option("--token-file", flags_.credentials.token,
                    "For HOST:PORT, the daemon's token. The default is DAGLANE_TOKEN_FILE.")
        ->type_name("FILE");
    parser
        .add_option("--tls-ca", flags_.credentials.tls_ca,
                    "Use TLS, and trust these authorities. The default is DAGLANE_TLS_CA.")
        ->type_name("FILE");
  }

  void AddExecutionFlags(CLI::App& parser) {
    parser
        .add_option(
            "--input", flags_.inputs,
            "One input: JSON, a .npy file, or @FILE for a file's bytes. Repeat it for each.")
        ->type_name("NAME=VALUE")
        ->allow_extra_args(false);
    parser
        .add_option(
            "--inputs", flags_.inputs_file,
            "One JSON object of inputs on each line, and one execution for each; - is standard "
            "input. Any --input is added to every line.")
        ->type_name("FILE.jsonl");
    parser.add_option("--repeat", flags_.repeat, "Do it all this many times.")
        ->type_name("N")
        ->check(CLI::Range(int64_t{1}, std::numeric_limits<int64_t>::max()).description(""));
    parser
        .add_option("--output-dir", flags_.output_dir,
                    "Also save each output as NAME.npy, or as NAME.EXECUTION.npy with --inputs or "
                    "--repeat. "
                    "What is not a tensor or a number is saved as JSON.")
        ->type_name("DIR");
    TakeDuration(
        parser.add_option(
            "--deadline", flags_.deadline_seconds,
            "Skip an execution's tasks that have not started this long after it, such as 20ms."),
        0, 1e9);
    parser.add_option("--trace", flags_.trace_file, "Also write a timeline, for Perfetto.")
        ->type_name("FILE");
    parser.add_flag(
        "--json", flags_.json,
        "Print one object for each execution, keyed by output. A failed one is {\"error\": ...}.");
  }

  CLI::App app_{"Compiles and runs graphs of actor calls.", "daglane"};
  Flags flags_;
  std::map<std::string, Command> commands_;
  std::set<const CLI::App*> use_default_daemon_;
};

}  // namespace
}  // namespace daglane::cli

int main(int argc, char** argv) try {
  absl::InitializeLog();
  daglane::RaiseSoftLimits();
  return daglane::cli::Parser().Main(argc, argv);
} catch (const std::exception& error) {
  std::cerr << "daglane: " << error.what() << '\n';
  return 1;
}
