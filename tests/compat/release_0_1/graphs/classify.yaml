# A C++ actor feeds built-in ops, as in the manual's first graph file.
name: classifier
actors:
  - {name: prep, cpp: "libactors.so:Scale", init: {gain: 2}}
  - {name: glue}
inputs:
  - {name: images, dtype: float64, shape: [-1, 2]}
constants:
  - {name: w, file: head.safetensors, key: head.weight}
tasks:
  - {name: x, actor: prep, method: Run, args: [images]}
  - {name: logits, actor: glue, op: linear, args: [x, w]}
  - {name: digit, actor: glue, op: argmax, args: [logits], attrs: {dim: -1}}
outputs: [logits, digit]
options: {max_inflight: 8}
