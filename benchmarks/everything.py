"""Runs every benchmark in turn, and writes each one's output to a file. It takes many hours."""

import subprocess
import sys
from pathlib import Path

from common import parser

HERE = Path(__file__).parent
HELPERS = {"common", "download", "everything", "peers", "race_entrants", "race_picture", "trees"}

options = parser(__doc__)
options.add_argument("--output", type=Path, default=Path("results"), help="the folder to write")
options.add_argument("--only", nargs="+", help="the names of some of them")
args = options.parse_args()
args.output.mkdir(exist_ok=True)
failed = []
for script in sorted(HERE.glob("*.py")):
    if script.stem in HELPERS or script.stem not in (args.only or [script.stem]):
        continue
    text = script.read_text("utf-8")
    data = [args.data] * ("parser(__doc__)" in text)
    for task in [["m3"], ["long"], ["many"]] if script.stem == "forecasts" else [[]]:
        print(name := "-".join([script.stem, *task]), flush=True)
        with (args.output / f"{name}.md").open("w", encoding="utf-8") as file:
            command = [sys.executable, script, *data, *task]
            failed += [name] * bool(subprocess.run(command, stdout=file, check=False).returncode)
sys.exit(f"These failed: {', '.join(failed)}" if failed else 0)
