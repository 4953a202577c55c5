#include "tools/cli/completion.h"

#include <algorithm>

#include "core/base/environment.h"
#include "core/base/text.h"
#include "tools/cli/find_daemons.h"

namespace daglane::cli {
namespace {

// A name is whatever some client chose, so each script quotes it and never evaluates it.
constexpr std::string_view kBash = R"sh(_daglane() {
  local choice
  COMPREPLY=()
  while IFS= read -r choice; do
    printf -v choice %q "$choice"
    COMPREPLY+=("$choice")
  done < <("$1" __complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
_daglaned() {
  COMPREPLY=()
  [[ $2 != -* ]] ||
    mapfile -t COMPREPLY < <(compgen -W "$("$1" --help | grep -oE -- '--[a-z-]+')" -- "$2")
}
complete -o default -F _daglane daglane
complete -o default -F _daglaned daglaned
)sh";

constexpr std::string_view kZsh = R"sh(_daglane() {
  local -a choices=(${(f)"$($words[1] __complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
  if (($#choices)); then compadd -a choices; else _files; fi
}
compdef _daglane daglane
compdef _gnu_generic daglaned
)sh";

constexpr std::string_view kFish = R"sh(function __daglane
  set -l word (commandline -ct)
  daglane __complete (commandline -opc)[2..] "$word" 2>/dev/null | string match -r '.+'
  or __fish_complete_path "$word"
end
complete -c daglane -f -a '(__daglane)'
)sh";

// Those of the daemons that `daglane list` would show. None if they cannot be reached.
std::vector<std::string> RunningNames() {
  v1::ListResponse all;
  for (const FoundDaemon& daemon : FindDaemons({.address = FromEnvironment("DAGLANE_ADDRESS")})
                                       .value_or(std::vector<FoundDaemon>()))
    all.MergeFrom(daemon.rpc.List().value_or(v1::ListResponse()));
  std::vector<std::string> names;
  names.reserve(all.graphs_size() + all.actors_size());
  for (const v1::GraphInfo& graph : all.graphs()) names.push_back(graph.name());
  for (const v1::ActorInfo& actor : all.actors()) names.push_back(actor.name());
  std::erase_if(names, [](const std::string& name) { return Printable(name) != name; });
  return names;
}

template <class Items, class Name>
std::vector<std::string> NamesOf(const Items& items, Name name) {
  std::vector<std::string> names(items.size());
  std::ranges::transform(items, names.begin(), name);
  return names;
}

std::vector<std::string> Candidates(const Syntax& syntax, std::span<const std::string> words) {
  bool has_argument = false;
  for (size_t i = 0; i + 1 < words.size(); ++i) {
    const auto flag = std::ranges::find(syntax.flags, words[i], &Syntax::Flag::name);
    if (flag == syntax.flags.end()) {
      has_argument = true;
    } else if (flag->takes_value) {
      if (i + 2 == words.size()) return flag->choices;
      ++i;
    }
  }
  if (words.back().starts_with('-')) return NamesOf(syntax.flags, &Syntax::Flag::name);
  if (has_argument) return {};
  return syntax.takes_name ? RunningNames() : syntax.choices;
}

}  // namespace

std::string_view CompletionScript(std::string_view shell) {
  if (shell == "bash") return kBash;
  return shell == "zsh" ? kZsh : kFish;
}

std::vector<std::string> Complete(std::span<const Syntax> commands,
                                  std::span<const std::string> words) {
  if (words.empty()) return {};
  std::vector<std::string> candidates;
  if (words.size() == 1) {
    candidates = NamesOf(commands, &Syntax::command);
  } else if (const auto syntax = std::ranges::find(commands, words[0], &Syntax::command);
             syntax != commands.end()) {
    candidates = Candidates(*syntax, words.subspan(1));
  }
  std::erase_if(candidates,
                [&](const std::string& each) { return !each.starts_with(words.back()); });
  return candidates;
}

}  // namespace daglane::cli
