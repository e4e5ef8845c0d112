"""The sources of groups, by the names that --group-source takes."""

from debias_cli.data.groups.clusters import from_clusters
from debias_cli.data.groups.columns import from_columns
from debias_cli.data.groups.errors import from_errors
from debias_cli.data.groups.groups import Groups
from debias_cli.data.groups.probe import from_probe
from debias_cli.data.groups.signals import Signals

SOURCES = {
    "clusters": from_clusters,
    "probe": from_probe,
    "errors": from_errors,
    "true": from_columns,
}
INFERRED = "probe"
"""The source that selection and the report use if neither the user nor the audit gives groups."""


def groups_from(source: str, signals: Signals) -> Groups:
    """Return the groups of the named source, found separately for each label of the model."""
    parts = [SOURCES[source](signals.where(rows)) for rows in signals.task.parts(signals.labels)]
    return Groups.joined(parts, signals.task)
