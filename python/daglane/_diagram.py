"""Pictures of a graph."""

from __future__ import annotations

import os

from daglane import _core
from daglane.exceptions import InvalidArgumentError

_TEXT_FORMATS = {
    "dot": "dot",
    "mermaid": "mermaid",
    "mmd": "mermaid",
    "text": "text",
    "txt": "text",
    "ascii": "text",
}


def _draw(dot: str, format: str) -> bytes:
    import subprocess

    try:
        done = subprocess.run(
            ["dot", f"-T{format}"], input=dot.encode(), capture_output=True, check=False
        )
    except FileNotFoundError:
        raise FileNotFoundError(
            "drawing a graph needs Graphviz's `dot`. Install it, or use format='mermaid'."
        ) from None
    if done.returncode != 0:
        raise InvalidArgumentError(f"dot failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


class Diagram(str):
    """A graph as text, which a notebook shows as a picture."""

    _dot: str
    _mermaid: str

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        try:
            return {"image/svg+xml": _draw(self._dot, "svg").decode()}
        except FileNotFoundError:
            return {"text/markdown": f"```mermaid\n{self._mermaid}```"}


def visualize(
    graph: _core.Graph,
    filename: str | os.PathLike[str] | None,
    format: str | None,
    channel_details: bool,
) -> Diagram:
    path = None if filename is None else os.fspath(filename)
    ending = os.path.splitext(path or "")[1].removeprefix(".")
    chosen = format or ending or "png"
    diagram = Diagram(graph.render(_TEXT_FORMATS.get(chosen, "dot"), channel_details))
    diagram._dot = graph.render("dot", channel_details)
    diagram._mermaid = graph.render("mermaid", channel_details)
    if path is None and format is not None and format not in _TEXT_FORMATS:
        raise InvalidArgumentError(f"the format {format!r} needs a filename to write to.")
    if path is not None:
        content = diagram.encode() if chosen in _TEXT_FORMATS else _draw(diagram, chosen)
        with open(path if ending else f"{path}.{chosen}", "wb") as file:
            file.write(content)
    return diagram
