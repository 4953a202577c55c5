# It spells values plainly, and uses anchors, merge keys and names that YAML reads as other types.
actors: [{name: no}]
constants:
  - {name: y, value: &two 2}
  - name: 1e3
    value:
      integer: *two
      float: 2.0
      string: "2"
      bytes: !!binary aGk=
      list: [true, null, text]
  - {name: tensor, value: [[1, 2], [3, 4]], dtype: Int16}
tasks:
  - &copy {name: plain, actor: no, op: identity, args: [1e3]}
  - {<<: *copy, name: on, args: [y]}
  - {<<: *copy, name: typed, args: [tensor], with_tensor_transport: Auto}
outputs: [plain, on, typed]
options: {fusion: VERTICAL}
