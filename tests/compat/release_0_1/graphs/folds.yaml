# It folds with every built-in reducer.
actors: [{name: a}, {name: b}]
inputs: [{name: x0}, {name: x1}, {name: t0}, {name: t1}]
tasks:
  - {name: p, actor: a, op: identity, args: [x0]}
  - {name: q, actor: b, op: identity, args: [x1]}
  - {name: u, actor: a, op: identity, args: [t0]}
  - {name: v, actor: b, op: identity, args: [t1]}
  - {name: sum, op: reduce, args: [p, q], reducer: {name: sum}}
  - {name: min, op: reduce, args: [p, q], reducer: {name: min}, actor: b}
  - {name: max, op: accumulate, args: [p, q], reducer: {name: max}}
  - {name: mean, op: accumulate, args: [p, q], reducer: {name: mean}}
  - {name: top, op: accumulate, args: [p, q], reducer: {name: top_k, params: {k: 3}}}
  - name: counts
    op: accumulate
    args: [p, q]
    reducer: {name: histogram, params: {edges: [0, 2, 10]}}
    returns: [{dtype: int64, shape: [2]}]
  - {name: low, op: accumulate, args: [u, v], reducer: {name: low_watermark}}
outputs: [sum, min, max, mean, top, counts, low]
