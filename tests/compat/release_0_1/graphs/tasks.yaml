# These tasks use keywords, several results, a declared type and the order of an actor's methods.
actors: [{name: a, python: "stages.py:Stage", init: {gain: 10}}]
inputs: [{name: x}, {name: vector, dtype: float32}]
constants: [{name: two, value: 2}]
tasks:
  - {name: first, actor: a, method: append, args: [x]}
  - {name: second, actor: a, method: append, args: [two]}
  - {name: scaled, actor: a, method: scale, args: [x], kwargs: {offset: two}}
  - {name: t, actor: a, method: divide, args: [x, two], num_returns: 2}
  - name: typed
    actor: a
    method: echo
    args: [vector]
    returns: [{dtype: float32, shape: [2]}]
outputs: [second, first, scaled, t.0, t.1, typed]
