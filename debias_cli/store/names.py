"""The names of the files in a run folder."""

from debias_cli.store.record import (
    RECORD,
)

SAMPLES = "samples.csv"
EMBEDDINGS = "embeddings"
CLUSTERS = "clusters.csv"
CANDIDATES = "candidates"
MODEL = "model"
REPORT = "report.json"
TASKSET = "taskset.csv"
MASK = "mask.safetensors"
WEIGHTS = "weights.safetensors"
SKIPPED = "skipped.csv"
PAGE = "report.html"
SAVES = ".saves"
CORRECT = "validation.csv"
LOGITS = "validation.safetensors"
POINTS = "trade-off.safetensors"
AUDIT = "audit"
MEASURED = "audit/sample.csv"
ENCODED = "audit/images.safetensors"
PROMPTS = "audit/prompts.safetensors"
FINDINGS = "audit.json"
AUDIT_PAGE = "audit.html"
DEPLOY = "deploy"
DEPLOYED = "deploy/deploy.json"
VOCABULARY = "audit/vocabulary.toml"
GROUPS = "audit/groups.csv"
PT2 = "model.pt2"
ONNX = "model.onnx"
INT8 = "model.int8.onnx"
EXTERNAL_DATA = ".data"
"""What follows an ONNX file's name in the name of the file that holds its weights, if one does."""
DEPLOY_FILES = tuple(
    f"{DEPLOY}/{name}" for name in (PT2, ONNX, INT8, ONNX + EXTERNAL_DATA, INT8 + EXTERNAL_DATA)
)
OF_EXPORT = (PAGE, REPORT, DEPLOYED, *DEPLOY_FILES)
"""What is made from the exported model, or describes it."""
RESULTS = (MODEL, REPORT, PAGE, FINDINGS, AUDIT_PAGE, SKIPPED, CLUSTERS)
"""What a stage may write or remove after the folder was started."""
OWN_NAMES = (RECORD, SAMPLES, EMBEDDINGS, CANDIDATES, AUDIT, *RESULTS)
