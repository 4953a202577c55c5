"""An actor that can be imported only from the working directory that its graph file gives it."""

from pathlib import Path


class Inside:
    def read(self, path):
        return Path(path).read_text()
