"""Measure speed and resources on one device. Run nothing else meanwhile."""

import argparse
import warnings
from functools import partial

import defaults
import kernels
import resources
import serving
import speed

PARTS = {
    **{name: partial(speed.fit, name) for name in speed.FITS},
    "predict": speed.predict,
    "one record": serving.one_record,
    "loading": serving.loading,
    "explaining": serving.explaining,
    "vector leaves": defaults.vector_leaves,
    "defaults": defaults.beside_peers,
    "sampling": defaults.sampling,
    "small fits": defaults.small_fits,
    "threads": resources.threads,
    "grid search": resources.grid_search,
    "start": resources.start,
    "memory": resources.memory,
    "growth": resources.growth,
    "kernels": kernels.kernels,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"by default all of: {', '.join(PARTS)}")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print(speed.HEADER)
    for part in arguments.parts or PARTS:
        for line in PARTS[part](arguments.device, arguments.repeats):
            print(line, flush=True)
