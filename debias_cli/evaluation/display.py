"""How a result shows itself in a notebook, although the code that draws it is in a higher layer."""

from functools import singledispatch


@singledispatch
def as_html(result: object) -> str | None:
    """Return a result as HTML. `report/notebook.py` registers a function for each kind of result.

    None tells Jupyter to show the result's `repr`.
    """
    return None


class Displayed:
    """A result that Jupyter displays as HTML."""

    def _repr_html_(self) -> str | None:
        return as_html(self)
