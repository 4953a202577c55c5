# Planned for clusters/gpus.yaml, it has an edge for each row of the manual's table of transports.
actors:
  - {name: writer, node: n0, gpu_ids: [0], num_gpus: 0.5}
  - {name: same_gpu, node: n0, gpu_ids: [0], num_gpus: 0.5}
  - {name: other_gpu, node: n0, gpu_ids: [1]}
  - {name: no_gpu, node: n0}
  - {name: far, node: n1, num_gpus: 1}
inputs: [{name: x, with_tensor_transport: auto}]
tasks:
  - {name: plain, actor: writer, op: relu, args: [x]}
  - {name: auto, actor: writer, op: relu, args: [x], with_tensor_transport: auto}
  - {name: host, actor: writer, op: relu, args: [x], with_tensor_transport: {device: cpu}}
  - {name: shm, actor: writer, op: relu, args: [x], with_tensor_transport: shm}
  - name: ipc
    actor: writer
    op: relu
    args: [x]
    with_tensor_transport: {transport: cuda_ipc, device: gpu}
  - {name: nccl, actor: writer, op: relu, args: [x], with_tensor_transport: nccl}
  - name: alias
    actor: writer
    op: relu
    args: [x]
    with_tensor_transport: {transport: accelerator, device: cuda}
  - {name: y0, actor: writer, op: relu, args: [auto]}
  - {name: y1, actor: same_gpu, op: linear, args: [plain, auto, ipc]}
  - {name: y2, actor: other_gpu, op: linear, args: [auto, host, nccl]}
  - {name: y3, actor: no_gpu, op: add, args: [auto, shm]}
  - {name: y4, actor: far, op: linear, args: [plain, auto, alias]}
  - {name: y5, actor: far, op: add, args: [host, shm]}
outputs: [y0, y1, y2, y3, y4, y5]
