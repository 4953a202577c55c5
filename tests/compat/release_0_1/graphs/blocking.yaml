# Each execution lasts until the gate that x names is opened.
actors: [{name: a, python: "stages.py:Stage"}]
inputs: [{name: x}]
tasks: [{name: y, actor: a, method: block, args: [x]}]
outputs: [y]
