#!/usr/bin/env bash
# Installs the package into empty environments, from a wheel and from a git URL of HEAD, and runs
# fit, predict and evaluate on protein outside the checkout. Usage: install.sh DATA_FOLDER
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
protein=$(cd "$1" && pwd)/uci/protein.parquet
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
python3 -m pip wheel --quiet --no-deps --wheel-dir . "$root"
for source in gaussure-*.whl "git+file://$root"; do
    python3 -m venv --clear env
    env/bin/pip install --quiet -c "$root/constraints.txt" "$source"
    env/bin/python - "$protein" <<'PYTHON'
import sys, pyarrow.compute as pc, pyarrow.csv, pyarrow.parquet as pq
table = pq.read_table(sys.argv[1])
pq.write_table(table.filter(pc.field("fold") != 0), "train.parquet")
pyarrow.csv.write_csv(table.filter(pc.field("fold") == 0), "test.csv")
PYTHON
    echo "From $source"
    env/bin/gaussure fit train.parquet --target y --drop fold -o protein.gaussure
    env/bin/gaussure predict protein.gaussure test.csv -o predictions.csv
    head -n 2 predictions.csv
    env/bin/gaussure evaluate protein.gaussure test.csv --json
done
