# This cluster is only planned for, so its nodes need no addresses.
nodes:
  - {name: n0, gpus: [GPU-5f1c, GPU-9a02]}
  - {name: n1, gpus: [GPU-77be]}
