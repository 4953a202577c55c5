# It sends code, a library, a folder and a weight to n1, and joins values from both nodes.
actors:
  - {name: near, node: n0}
  - name: script
    node: n1
    python: stages.py:Stage
    init: {gain: 10}
    runtime_env: {working_dir: work, sources: [.]}
  - {name: library, node: n1, cpp: "libactors.so:Scale", init: {gain: 2}}
inputs: [{name: x, dtype: float64}]
constants: [{name: bias, file: bias.npy}, {name: path, value: note.txt}]
tasks:
  - {name: p, actor: near, op: relu, args: [x]}
  - {name: q, actor: script, method: scale, args: [p, bias]}
  - {name: r, actor: library, method: Run, args: [q]}
  - {name: process, actor: script, method: process}
  - {name: note, actor: script, method: read, args: [path]}
  - {name: both, op: all_reduce, args: [p, r]}
  - {name: total, op: reduce, args: [p, q, r], reducer: {name: sum}}
outputs: [r, process, note, both.0, total]
