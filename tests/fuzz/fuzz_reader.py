"""Fuzz the wire reader against protobuf's parser, guided by coverage.

pip install atheris
python tests/fuzz/fuzz_reader.py -max_total_time=60
python tests/fuzz/fuzz_reader.py crash-...   # run one input again
"""

import random
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["onnxlint"]):
    from differential import compare, seeds
    from mutations import mutate


def mutator(data, max_size, seed):
    rng = random.Random(seed)
    return mutate(data, rng)[:max_size] if rng.random() < 0.7 else atheris.Mutate(data, max_size)


def main():
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds()):
            Path(corpus, str(number)).write_bytes(seed)
        has_inputs = any(not argument.startswith("-") for argument in sys.argv[1:])
        arguments = [sys.argv[0], "-max_len=2048", *sys.argv[1:], *([] if has_inputs else [corpus])]
        atheris.Setup(arguments, compare, custom_mutator=mutator)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
