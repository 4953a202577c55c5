# These are the ways to name, construct and run a Python actor.
actors:
  - name: from_file
    python: stages.py:Stage
    init_args: [1, two]
    init: {gain: 3, label: text}
    node: n0
    num_gpus: 0
    max_restarts: -1
    runtime_env: {env_vars: {COLOUR: red}, working_dir: work}
  - {name: from_module, python: "stages:Stage", init: [4, 5]}
  - {name: from_folder, python: "inside:Inside", runtime_env: {working_dir: work}}
constants: [{name: path, value: note.txt}]
tasks:
  - {name: keywords, actor: from_file, method: constructed_with}
  - {name: process, actor: from_file, method: process}
  - {name: positional, actor: from_module, method: constructed_with}
  - {name: note, actor: from_folder, method: read, args: [path]}
outputs: [keywords, process, positional, note]
