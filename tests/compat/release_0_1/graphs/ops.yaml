# It runs every built-in op.
inputs: [{name: x, dtype: float32, shape: [2, 3]}]
constants:
  - {name: row, value: [1, 2, 3], dtype: int32}
  - {name: half, value: 0.5}
  - {name: numbers, value: [1.5, 2, 3]}
  - {name: w, value: [[1, 0, 2], [0, -1, 1]], dtype: float32}
  - {name: b, value: [10, 20], dtype: float32}
tasks:
  - {name: identity, op: identity, args: [x]}
  - {name: add, op: add, args: [x, row]}
  - {name: sub, op: sub, args: [x, numbers]}
  - {name: mul, op: mul, args: [x, half]}
  - {name: relu, op: relu, args: [mul]}
  - {name: gelu, op: gelu, args: [x]}
  - {name: softmax, op: softmax, args: [x]}
  - {name: softmax_0, op: softmax, args: [x], attrs: {dim: 0}}
  - {name: argmax, op: argmax, args: [x]}
  - {name: argmax_1, op: argmax, args: [x], attrs: {dim: 1}}
  - {name: linear, op: linear, args: [x, w]}
  - {name: biased, op: linear, args: [x, w, b]}
outputs:
  [identity, add, sub, mul, relu, gelu, softmax, softmax_0, argmax, argmax_1, linear, biased]
