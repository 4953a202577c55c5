# The output fixed promises one shape, and the output bare promises a tensor. It sets every option.
actors: [{name: a}]
inputs:
  - {name: x, dtype: float32, with_tensor_transport: shm}
  - {name: any}
tasks:
  - name: fixed
    actor: a
    op: identity
    args: [x]
    with_tensor_transport: {transport: auto, device: cpu, static_shape: true}
  - name: bare
    actor: a
    op: identity
    args: [any]
    with_tensor_transport: {device: default, direct_return: true}
outputs: [fixed, bare]
options:
  max_inflight: 3
  max_unfetched_bytes: 1000000
  slot_bytes: 1024
  fusion: off
  long_wait_seconds: 30.5
  counters: false
