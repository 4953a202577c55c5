# It reads constants from each kind of file.
constants:
  - {name: c0, file: bias.npy}
  - {name: c1, file: big_endian.npy}
  - {name: c2, file: column_major.npy}
  - {name: c3, file: head.safetensors, key: head.weight}
  - {name: c4, file: single.safetensors}
tasks:
  - {name: plain, op: identity, args: [c0]}
  - {name: big_endian, op: identity, args: [c1]}
  - {name: column_major, op: identity, args: [c2]}
  - {name: by_key, op: identity, args: [c3]}
  - {name: only, op: identity, args: [c4]}
outputs: [plain, big_endian, column_major, by_key, only]
