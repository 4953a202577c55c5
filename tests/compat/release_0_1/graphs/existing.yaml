# It uses a running actor called "kept".
actors: [{name: a, existing: kept}]
inputs: [{name: x}]
tasks: [{name: y, actor: a, method: append, args: [x]}]
outputs: [y]
