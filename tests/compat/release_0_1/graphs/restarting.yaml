# The actor dies if x is true. Otherwise it gives its process ID.
actors: [{name: a, python: "stages.py:Stage", max_restarts: 1}]
inputs: [{name: x}]
tasks: [{name: y, actor: a, method: exit_if, args: [x]}]
outputs: [y]
