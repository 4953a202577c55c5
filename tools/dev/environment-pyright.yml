# For the tests of types. Beside PyTorch, it would get a Node.js that is too old for it.
name: daglane-pyright
channels:
  - conda-forge
  - nodefaults
dependencies:
  - pyright=1.1.408
  - nodejs>=22
