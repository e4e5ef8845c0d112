"""The compare stage, which puts all of a run folder's candidates side by side."""

from debias_cli.base.runtime import Runtime
from debias_cli.data.manifest import VAL
from debias_cli.evaluation.results import Evaluation
from debias_cli.evaluation.scored_rows import ScoredRows, ScoringRequest
from debias_cli.evaluation.selection.choice import ORIGINAL
from debias_cli.recipe.evaluate import measure
from debias_cli.recipe.results import Comparison
from debias_cli.recipe.store.workspace import Workspace


def compare(workspace: Workspace, request: ScoringRequest | None, runtime: Runtime) -> Comparison:
    """Summarise the trained candidates. Nothing is written, so test data can't sway selection."""
    folder = workspace.folder
    folder.require("cluster")
    done = [name for name in folder.candidates() if folder.is_done(f"{name}/finetune")]
    candidates = {name: workspace.candidate(name) for name in (ORIGINAL, *done)}
    evaluations: dict[str, Evaluation] = {}
    if request:
        rows = ScoredRows.read(request, workspace.checkpoint, runtime.progress)
        for name, candidate in candidates.items():
            model = workspace.checkpoint.with_weights(candidate.weights())
            evaluations[name], _ = measure(model, None, rows, runtime, title=f"candidate {name}")
    return Comparison(
        {name: each.as_trained for name, each in candidates.items()},
        settings={name: each.settings for name, each in candidates.items()},
        unfinished=[name for name in folder.candidates() if name not in done],
        validation_samples=workspace.rows.image_count(workspace.rows.of(VAL)),
        held_out=folder.data.validation_is_seen,
        evaluations=evaluations,
    )
