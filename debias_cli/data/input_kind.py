"""How DATA holds one kind of input."""

from pathlib import Path

from debias_cli.base.options.loading import LoadOptions
from debias_cli.data.file_kinds import holds_image
from debias_cli.data.table import Table


class InputKind:
    """Image files, which a table lists by their paths. A subclass describes other inputs."""

    name = "images"
    may_lie_in_cells = False
    """Whether a table may hold the inputs themselves, so that every stage has to read it."""
    may_show_subjects = True
    """Whether a column named `subject` may identify a person. A text's subject is its topic."""

    def holds(self, folder: Path, path: str) -> bool:
        """Return whether a file in a class folder is an input."""
        return holds_image(folder, path)

    def located(self, table: Table, options: LoadOptions) -> Table:
        """Return the table with a path for each input that lies in its own cells."""
        return table


IMAGES = InputKind()
