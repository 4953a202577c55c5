# Two methods call a collective in a group.
actors:
  - {name: a, python: "stages.py:Stage", init: {gain: 1}}
  - {name: b, python: "stages.py:Stage", init: {gain: 10}}
groups: [{name: tp, actors: [a, b]}]
inputs: [{name: x, dtype: int64}]
tasks:
  - {name: p, actor: a, method: sum_over_group, args: [x], group: tp}
  - {name: q, actor: b, method: sum_over_group, args: [x], group: tp}
outputs: [p, q]
