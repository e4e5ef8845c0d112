"""The names of the files in a run folder."""

from debias_cli.export.formats import EXTERNAL_DATA, INT8, ONNX, PT2

RECORD = "run.json"
CONFIG = "config.toml"
SAMPLES = "samples.csv"
DIGESTS = "digests.safetensors"
EMBEDDINGS = "embeddings"
CLUSTERS = "clusters.csv"
CANDIDATES = "candidates"
MODEL = "model"
REPORT = "report.json"
TASKSET = "taskset.csv"
ARTEFACTS = "artefacts.safetensors"
MASK = "mask.safetensors"
WEIGHTS = "weights.safetensors"
LOSSES = "-losses.csv"
"""What follows a training stage's name in the name of its table of losses."""
SKIPPED = "skipped.csv"
PAGE = "report.html"
SAVES = ".saves"
CORRECT = "validation.csv"
LOGITS = "validation.safetensors"
POINTS = "trade-off.safetensors"
AUDIT = "audit"
MEASURED = "audit/sample.csv"
ENCODED = "audit/images.safetensors"
CACHE = "audit/cache"
PROMPTS = "audit/prompts.safetensors"
FINDINGS = "audit.json"
AUDIT_PAGE = "audit.html"
DEPLOY = "deploy"
DEPLOYED = "deploy/deploy.json"
VOCABULARY = "audit/vocabulary.toml"
GROUPS = "audit/groups.csv"
SEARCH = "audit/search.npz"
TRIALS = "audit/edits"
REPAIR = "audit/repair.npz"
"""All that is known of the export. It says which rows are in which group, so it is kept apart from
report.json, which users share."""
DEPLOY_FILES = tuple(
    f"{DEPLOY}/{name}" for name in (PT2, ONNX, INT8, ONNX + EXTERNAL_DATA, INT8 + EXTERNAL_DATA)
)
OF_EXPORT = (PAGE, REPORT, DEPLOYED, *DEPLOY_FILES)
"""The files that are made from the exported model, or that describe it."""
RESULTS = (MODEL, REPORT, PAGE, FINDINGS, AUDIT_PAGE, SKIPPED, CLUSTERS, CONFIG)
"""The files that a stage may write or remove after the folder was started."""
OWN_NAMES = (RECORD, SAMPLES, DIGESTS, EMBEDDINGS, CANDIDATES, AUDIT, *RESULTS)
STAGED = (*OWN_NAMES, DEPLOYED, *DEPLOY_FILES, f"{AUDIT}/**/*", f"{CANDIDATES}/*/*")
"""Patterns for all that a run writes by way of a draft, apart from its saves."""
