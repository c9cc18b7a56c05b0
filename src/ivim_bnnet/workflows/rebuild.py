"""Train every network that the package ships again: python -m ivim_bnnet.workflows.rebuild"""

import argparse
from pathlib import Path

from ivim_bnnet.networks.calibrated.store import shipped_path
from ivim_bnnet.networks.calibrated.training import train_shipped
from ivim_bnnet.networks.file import save_network
from ivim_bnnet.networks.spatial.network import FILE
from ivim_bnnet.physics.models import MODELS
from ivim_bnnet.workflows import neighbours

NAMES = (*MODELS, "neighbours")  # in this order, since the last learns from the others' fits


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"{', '.join(NAMES)} (default: all)")
    parser.add_argument("-o", "--output", type=Path, help="a folder, instead of the package")
    for option, default, text in (
        ("--seed", 0, "of the neighbours' scenes and training"),
        ("--parts", neighbours.PARTS, "of those scenes, with up to 40 in each"),
        ("--steps", neighbours.STEPS, "of that training"),
        ("--batch", neighbours.BATCH, "examples in each step"),
    ):
        parser.add_argument(option, type=int, default=default, help=f"{text} (default: {default})")
    options = parser.parse_args(arguments)
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"There is no network called {', '.join(sorted(unknown))}.")
    for name in (name for name in NAMES if name in (options.names or NAMES)):
        path = shipped_path(name) if name in MODELS else Path(str(FILE))
        path = options.output / f"{name}.safetensors" if options.output else path
        if name in MODELS:
            save_network(train_shipped(MODELS[name]), path)
        else:
            sizes = options.parts, options.steps, options.batch
            neighbours.train_neighbours(path, options.seed, *sizes)
        print(f"Wrote {path}", flush=True)


if __name__ == "__main__":
    main()
