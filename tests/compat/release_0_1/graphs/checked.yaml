# The output y fails unless x is positive. The output same never fails.
actors:
  - {name: a, python: "stages.py:Stage"}
  - {name: b}
inputs: [{name: x}]
tasks:
  - {name: checked, actor: a, method: require_positive, args: [x]}
  - {name: y, actor: b, op: identity, args: [checked]}
  - {name: same, actor: a, method: say, args: [x]}
outputs: [y, same]
