# Copy this to .github/workflows/ and repair_and_gate.sh to scripts/. Then edit the values under env.
name: Repair and gate

on:
  workflow_dispatch:
  pull_request:
    paths: ["checkpoint/**", "data/**", "*.toml"]

permissions:
  contents: read

env:
  MODEL: checkpoint # a model folder, or a file such as checkpoint/model.pt
  DATA: data # class folders under train/ and test/, or a table
  CONFIG: "" # a TOML file of options such as arch and image-size, which a bare state dict needs
  REVIEW: "" # a review file, such as review.toml, whose shortcuts are repaired and gated
  # To gate the worst group as well as each class, set one of these two.
  GROUP: "" # a column of the table, such as place
  SHORTCUT: "" # the groups in words, such as "on land,on water"

jobs:
  repair:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          lfs: true
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - name: Install debias
        run: pip install -r requirements.txt # which names debias-cli, by its git URL or a wheel
      - name: Repair and gate
        run: bash scripts/repair_and_gate.sh "$MODEL" "$DATA" "$GROUP"
      - name: Show the figures
        if: ${{ !cancelled() && hashFiles('evaluation.md') != '' }}
        run: find . -maxdepth 1 \( -name evaluation.md -o -name shortcuts.md \) -exec cat {} + >> "$GITHUB_STEP_SUMMARY"
      - name: Keep the report
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: report
          path: |
            run/audit.html
            run/report.html
            evaluation.xml
            shortcuts.html
            shortcuts.xml
      - name: Keep the model
        uses: actions/upload-artifact@v7
        with:
          name: model
          path: accepted/
