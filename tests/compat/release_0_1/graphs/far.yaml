# Its only actor is on n1.
actors: [{name: a, node: n1}]
inputs: [{name: x}]
tasks: [{name: y, actor: a, op: identity, args: [x]}]
outputs: [y]
