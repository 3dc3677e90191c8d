"""Fuzz one target: python -m fuzz TARGET SECONDS"""

import argparse
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["taintguard"]):
    from fuzz.targets import NAMES, open_target

parser = argparse.ArgumentParser(prog="python -m fuzz")
parser.add_argument("target", choices=NAMES)
parser.add_argument("seconds", type=int)
options = parser.parse_args()
if options.seconds < 1:
    parser.error("seconds must be at least 1")

folder = Path(tempfile.mkdtemp(prefix=f"taintguard-fuzz-{options.target}-"))
print(f"The corpus and any failing input go to {folder}", flush=True)
corpus, dictionary = folder / "corpus", folder / "dictionary"
corpus.mkdir()
with open_target(options.target, folder / "home") as (check, seeds):
    for number, seed in enumerate(seeds):
        (corpus / str(number)).write_bytes(seed)
    # Coverage does not see inside a regular expression, so the seeds' words guide the search as well.
    words = {word[:64] for seed in seeds for word in seed.split()}
    dictionary.write_text("".join('"' + "".join(f"\\x{b:02x}" for b in word) + '"\n' for word in words))
    flags = [f"-max_total_time={options.seconds}", f"-artifact_prefix={folder}/", f"-dict={dictionary}"]
    flags += ["-max_len=1024", "-timeout=20", "-print_final_stats=1"]
    atheris.Setup([sys.argv[0], str(corpus), *flags], check)
    atheris.Fuzz()
