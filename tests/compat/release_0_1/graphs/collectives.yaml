# It runs every collective as a task, with every setting.
actors: [{name: a}, {name: b}, {name: c}, {name: d}]
constants:
  - {name: c0, value: [[1, 2], [3, 4]], dtype: float32}
  - {name: c1, value: [[10, 20], [30, 40]], dtype: float32}
  - {name: c2, value: [[5, 5], [5, 5]], dtype: float32}
  - {name: b0, value: [true, true, false], dtype: bool}
  - {name: b1, value: [true, false, false], dtype: bool}
tasks:
  - {name: p, actor: a, op: identity, args: [c0]}
  - {name: q, actor: b, op: identity, args: [c1]}
  - {name: r, actor: c, op: identity, args: [c2]}
  - {name: s, actor: d, op: identity, args: [c2]}
  - {name: u, actor: a, op: identity, args: [b0]}
  - {name: v, actor: b, op: identity, args: [b1]}
  - {name: sum, op: all_reduce, args: [p, q], attrs: {scale: 0.5}}
  - {name: mul, op: all_reduce, args: [p, q], attrs: {reduce: mul}}
  - {name: min, op: all_reduce, args: [p, q], attrs: {reduce: min}}
  - {name: max, op: all_reduce, args: [p, q], attrs: {reduce: max}}
  - {name: mean, op: all_reduce, args: [p, q], attrs: {reduce: mean}}
  - {name: and, op: all_reduce, args: [u, v], attrs: {reduce: and}}
  - {name: or, op: all_reduce, args: [u, v], attrs: {reduce: or}}
  - name: scatter
    op: reduce_scatter
    args: [p, q]
    attrs: {reduce: sum, scale: 2, dim: -1, shard_count: 2}
  - {name: gather, op: all_gather, args: [p, q], attrs: {dim: 1, shard_count: 2}}
  - {name: exchange, op: all_to_all, args: [p, q], attrs: {split_dim: 0, concat_dim: 1}}
  - {name: broadcast, op: broadcast, args: [p, q], attrs: {root: 1}}
  - {name: permute, op: collective_permute, args: [p, q], attrs: {pairs: [[0, 1]]}}
  - {name: apart, op: all_gather, args: [p, q, r, s], attrs: {groups: [[2, 0], [1, 3]]}}
outputs:
  [sum.0, sum.1, mul.0, min.1, max.0, mean.0, and.0, or.1, scatter.0, scatter.1, gather.1,
   exchange.0, exchange.1, broadcast.0, permute.0, permute.1, apart.0, apart.3]
