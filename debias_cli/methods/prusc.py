"""PruSC: Le, Schlötterer and Seifert, "Out of Spuriousity", arXiv:2407.14974."""

from debias_cli.discovery.taskset import from_clusters
from debias_cli.methods.method import Method

PRUSC = Method(
    name="prusc",
    summary="Groups came from k-means on the last embeddings, as in PruSC (arXiv:2407.14974).",
    taskset=from_clusters,
    defaults={"mask_lr": 0.05},
)
