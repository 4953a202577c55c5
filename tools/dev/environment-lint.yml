# The formatters and linters. `./dev lint` and `./dev format` install them.
name: daglane-lint
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang-22=22.1.5  # for the built-in and the precompiled headers that clang-tidy uses
  - clang-tools=22.1.0
  - clang-format=22.1.0
  - buildifier=8.5.1
  - shellcheck=0.11.0
