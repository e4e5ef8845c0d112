"""The accuracy that a user would measure with transformers, which `evaluate` is timed against.

python benchmarks/plain_pipeline.py MODEL TABLE
"""

import sys

import pandas as pd
import transformers

if __name__ == "__main__":
    model, table = sys.argv[1:]
    rows = pd.read_csv(table)
    classify = transformers.pipeline("text-classification", model, truncation=True, batch_size=64)
    answers = [answer["label"] for answer in classify(rows["text"].tolist())]
    print((rows["label"] == answers).mean())
