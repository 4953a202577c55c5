{
  "actors": [
    {
      "name": "Stage",
      "python": "stages.py:Stage",
      "init": {
        "gain": 3
      }
    }
  ],
  "inputs": [
    {
      "name": "value"
    }
  ],
  "constants": [
    {
      "name": "constant",
      "file": "saved.constant.npy"
    }
  ],
  "tasks": [
    {
      "name": "scale",
      "actor": "Stage",
      "method": "scale",
      "args": [
        "value"
      ],
      "kwargs": {
        "offset": "constant"
      },
      "with_tensor_transport": {
        "transport": "auto",
        "device": "default",
        "static_shape": true,
        "direct_return": false
      }
    },
    {
      "name": "add",
      "op": "add",
      "args": [
        "scale",
        "scale"
      ]
    }
  ],
  "outputs": [
    "scale",
    "add"
  ],
  "options": {
    "max_inflight": 2
  }
}
