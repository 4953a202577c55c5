# A test puts free ports in place of the two variables.
nodes:
  - {name: n0, address: "127.0.0.1:$first_port"}
  - {name: n1, address: "127.0.0.1:$second_port", gpus: [GPU-ignored]}
