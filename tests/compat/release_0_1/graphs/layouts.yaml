# It pins layouts, takes the parts of results, and calls a method on each actor of a mesh.
actors:
  - {name: a, python: "stages.py:Stage", init: {gain: 1}}
  - {name: b, python: "stages.py:Stage", init: {gain: 10}}
meshes:
  - name: m
    actors: [a, b]
    costs: {multiply_add: 2.5e-11, collective: 5.0e-6, byte: 2.0e-10}
inputs: [{name: x, dtype: float64, shape: [2, 2], layout: [S0, R]}]
constants: [{name: w, value: [[1, 0], [0, 2]], dtype: float64, layout: [S0, R]}]
tasks:
  - {name: columns, mesh: m, op: linear, args: [x, w], layout: [R, S0]}
  - name: rows
    mesh: m
    method: scale
    args: [x]
    arg_layouts: [[S0, R]]
    layout: [S0, R]
    returns: [{dtype: float64, shape: [2, 2]}]
  - name: terms
    mesh: m
    method: scale
    args: [x]
    layout: [R, R, P0]
    returns: [{dtype: float64, shape: [2, 2]}]
outputs: [columns.0, columns.1, rows, terms]
