# It has no actors, so the compiler adds one.
inputs: [{name: x}]
tasks: [{name: y, op: identity, args: [x]}]
outputs: [y]
