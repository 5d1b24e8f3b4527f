"""Run the benchmarks, or those named, and put their tables into docs/benchmarks.md. Run nothing else meanwhile.

A table goes after the comment `<!-- table: TITLE -->` there.
"""

import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "benchmarks.md"
SCRIPTS = """
machine starting loading recipes on_the_fly reading planning scale storage preparing features pitch transforms
checking opening exporting calls
"""


def put(title, table):
    before, comment, after = PAGE.read_text(encoding="utf-8").partition(f"<!-- table: {title} -->\n")
    if not comment:
        sys.exit(f"{PAGE} has no place for a table. Add: <!-- table: {title} -->")
    after = re.sub(r"\A\n(\|.*\n)+", "", after)
    PAGE.write_text(f"{before}{comment}\n{table}{after}", encoding="utf-8")


if __name__ == "__main__":
    for name in sys.argv[1:] or SCRIPTS.split():
        print(f"\n## {name}.py", flush=True)
        output = subprocess.check_output([sys.executable, HERE / f"{name}.py"], encoding="utf-8")
        print(output, end="", flush=True)
        for found in re.findall(r"^### (.*)\n\n((?:\|.*\n)+)", output, re.MULTILINE):
            put(*found)
