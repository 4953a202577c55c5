"""The JSON Schema of graph files, from the descriptors of the .proto files.

It has the spellings that core/graph_file/message_loader.cc reads, in their usual forms.
"""

from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]

_PACKAGE = ".daglane.v1."
_SCALARS: dict[str, Json] = {
    "TYPE_BOOL": {"type": "boolean"},
    "TYPE_DOUBLE": {"type": "number"},
    "TYPE_INT32": {"type": "integer"},
    "TYPE_INT64": {"type": "integer"},
    # A name such as 1e3 or true stays a name.
    "TYPE_STRING": {"type": ["string", "number", "boolean"]},
}
# The numbers of the fields that lead to a declaration, by which its comment is found.
_MESSAGES, _ENUMS, _FIELDS, _NESTED_MESSAGES, _NESTED_ENUMS = 4, 5, 2, 3, 4


def _declarations(file: Json) -> Iterator[tuple[str, Json]]:
    """Each message and enum by its full name, with `comment` added to it and to its fields."""
    comments = {
        tuple(place.get("path", [])): " ".join(place.get("leadingComments", "").split())
        for place in file["sourceCodeInfo"]["location"]
    }

    def walk(scope: str, items: list[Json], *path: int) -> Iterator[tuple[str, Json]]:
        for index, item in enumerate(items):
            name, here = f"{scope}.{item['name']}", (*path, index)
            item["comment"] = comments.get(here, "")
            for position, field in enumerate(item.get("field", [])):
                field["comment"] = comments.get((*here, _FIELDS, position), "")
            yield name, item
            yield from walk(name, item.get("enumType", []), *here, _NESTED_ENUMS)
            yield from walk(name, item.get("nestedType", []), *here, _NESTED_MESSAGES)

    yield from walk(f".{file['package']}", file.get("messageType", []), _MESSAGES)
    yield from walk(f".{file['package']}", file.get("enumType", []), _ENUMS)


def _described(item: Json, schema: Json) -> Json:
    return {"description": item["comment"], **schema} if item["comment"] else schema


class _Schema:
    def __init__(self, files: list[Json]) -> None:
        self.declared = {name: item for file in files for name, item in _declarations(file)}
        self.definitions: Json = {}

    def refer(self, full_name: str) -> Json:
        name = full_name.removeprefix(_PACKAGE)
        if name not in self.definitions:
            self.definitions[name] = {}
            item = self.declared[full_name]
            self.definitions[name] = _described(item, self.define(name, item))
        return {"$ref": f"#/$defs/{name}"}

    def define(self, name: str, item: Json) -> Json:
        if "value" in item:
            words = [each["name"][len(item["name"]) + 1 :].lower() for each in item["value"]]
            return {"enum": [word for word in words if word != "unspecified"]}
        if name == "Value":
            return {"description": "Any value, written plainly."}
        fields = item["field"]
        if name in ("Shape", "Layout"):
            return self.field(fields[0])
        properties = {each["name"]: _described(each, self.field(each)) for each in fields}
        if name == "GraphDef":
            properties["$schema"] = {"type": "string"}
        whole: Json = {"type": "object", "properties": properties, "additionalProperties": False}
        rivals = [
            {"required": [first["name"], second["name"]]}
            for index, first in enumerate(fields)
            for second in fields[index + 1 :]
            if first.get("oneofIndex", -1) == second.get("oneofIndex")
        ]
        if rivals:
            whole["not"] = {"anyOf": rivals}
        return {"anyOf": [whole, self.field(fields[0])]} if name == "TransportHint" else whole

    def field(self, field: Json) -> Json:
        if "typeName" not in field:
            element = _SCALARS[field["type"]]
        elif (entry := self.declared[field["typeName"]]).get("options", {}).get("mapEntry"):
            return {"type": "object", "additionalProperties": self.field(entry["field"][1])}
        else:
            element = self.refer(field["typeName"])
        is_list = field["label"] == "LABEL_REPEATED"
        return {"type": "array", "items": element} if is_list else element


def of_graph_files(image: Json) -> Json:
    """`image` is what `buf build` gives as JSON."""
    schema = _Schema(image["file"])
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A Daglane graph",
        **schema.refer(f"{_PACKAGE}GraphDef"),
        "$defs": schema.definitions,
    }
