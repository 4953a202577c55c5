# PyTorch, for the tests and examples that use it, and Ray, beside which one example is timed. They do
# not solve together with Bazel, so `./dev` installs them apart.
name: daglane-pytorch
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12.15
  - pytorch-cpu=2.13.0
  - transformers=5.17.0
  - cloudpickle=3.1.2
  - pydantic=2.14.1
  - fastapi-core=0.136.3
  - uvicorn=0.54.0
  - pytest=9.1.1
  # For the tests of notebooks and of types.
  - ipykernel=7.4.0
  - mypy=1.20.0
  - pip
  - pip:
      - ray==2.54.0
