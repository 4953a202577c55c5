# This is the manual's mesh. The weights fit only if they are sharded over all four actors.
actors: [{name: a}, {name: b}, {name: c}, {name: d}]
meshes: [{name: m, actors: [a, b, c, d], shape: [2, 2], memory_budget: 600000}]
inputs: [{name: x, dtype: float32, shape: [64, 256]}]
constants: [{name: w1, file: w1.npy}, {name: w2, file: w2.npy}]
tasks:
  - {name: up, mesh: m, op: linear, args: [x, w1]}
  - {name: h, mesh: m, op: relu, args: [up]}
  - {name: down, mesh: m, op: linear, args: [h, w2]}
outputs: [down]
