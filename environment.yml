# Everything that builds and tests Daglane. `./dev` installs it into the user's cache.
name: daglane
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Bazel 7 is the last that reads WORKSPACE; it fixes the gRPC, Protobuf and Abseil versions.
  - bazel=7.7.1
  - libgrpc=1.78.1
  - libprotobuf=6.33.5
  - libabseil=20260107.1
  - gxx=14.4.0
  # The oldest glibc that the packages run on, whichever machine builds them.
  - sysroot_linux-64=2.28
  - mold=2.40.4
  - pkg-config=0.29.2
  - asio=1.36.0
  - cli11=2.7.2
  - prometheus-cpp=1.3.0
  - yaml=0.2.5
  - nlohmann_json=3.12.0
  - openblas=0.3.34
  - nanobind=2.12.0
  - dlpack=1.3
  - cloudpickle=3.1.2
  # Packaging.
  - patchelf=0.19.2
  - wheel=0.45.1
  # Tests.
  - jsonschema=4.26.0
  - catch2=3.16.0
  - grpcurl=1.9.3
  - buf=1.66.0
  - python=3.12.15
  - numpy=2.5.4
  - pytest=9.1.1
  - graphviz=14.1.2
  # The linters of Python, which must see its packages. tools/dev/environment-lint.yml has the rest.
  - ruff=0.16.9
  - mypy=1.20.0
