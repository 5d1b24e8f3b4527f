"""Run every benchmark, each in a process of its own, and print their tables. Run nothing else meanwhile."""

import subprocess
import sys
from pathlib import Path

SCRIPTS = """
starting loading recipes reading on_the_fly planning preparing features pitch transforms checking opening exporting
"""

if __name__ == "__main__":
    for name in sys.argv[1:] or SCRIPTS.split():
        print(f"\n## {name}.py", flush=True)
        subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")], check=True)
