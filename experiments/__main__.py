"""``python -m experiments [NAME]... --out DIR``."""

import argparse
import importlib
import sys
import time
from pathlib import Path

import torch

import torchhyp as th

from .context import ExperimentContext

SCRIPTS = {
    path.stem.partition("_")[2].replace("_", "-"): path.stem
    for path in sorted(Path(__file__).parent.glob("e[0-9][0-9]_*.py"))
}
STRAIN_EXPERIMENT = "gw150914"  # it has no simulated default, so it runs only with --strain
NAMES_BY_NUMBER = {str(int(stem[1:3])): name for name, stem in SCRIPTS.items()}


def main(arguments: list[str] | None = None) -> None:
    options = _build_parser().parse_args(arguments)
    try:
        _run_experiments(options)
    except (th.InputError, OSError) as error:
        sys.exit(f"error: {error}")


def _build_parser() -> argparse.ArgumentParser:
    listing = "\n".join(f"{number:>4}  {name}" for number, name in NAMES_BY_NUMBER.items())
    parser = argparse.ArgumentParser(
        "python -m experiments",
        description="Regenerate the papers' results, as PNG figures and a JSON file each.",
        epilog=f"experiments:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add_argument = parser.add_argument
    add_argument("names", nargs="*", metavar="NAME", help="a name or a number; by default, all")
    add_argument("--out", type=Path, required=True, metavar="DIR", help="the output directory")
    add_argument("--quick", action="store_true", help="use small problem sizes")
    add_argument("--device", default="cpu", metavar="D", help="cpu, cuda, cuda:1, ...")
    add_argument("--seed", type=int, default=0, metavar="N", help="the seed of the simulated data")
    add_argument(
        "--data", type=Path, metavar="FILE", help="the Galaxy (5, 6) or a glitch (9) from a file"
    )
    add_argument(
        "--strain", type=Path, nargs=2, metavar=("H1", "L1"), help="the files of GW150914 (16)"
    )
    add_argument("--overwrite", action="store_true", help="replace earlier results")
    return parser


def _run_experiments(options: argparse.Namespace) -> None:
    names = list(dict.fromkeys(map(_resolve_name, options.names)))
    names = names or [name for name in SCRIPTS if options.strain or name != STRAIN_EXPERIMENT]
    if bool(options.strain) != (STRAIN_EXPERIMENT in names):
        raise th.InputError(f"{STRAIN_EXPERIMENT} needs --strain H1 L1, which no other uses")
    scripts = {name: importlib.import_module(f"{__package__}.{SCRIPTS[name]}") for name in names}
    if options.data and not any(
        getattr(script, "ACCEPTS_DATA_FILE", False) for script in scripts.values()
    ):
        raise th.InputError(f"--data is not used by {', '.join(names)}")
    if options.out.exists() and not options.out.is_dir():
        raise th.InputError(f"cannot write to {options.out}: it is a file, not a directory")
    for name in () if options.overwrite else names:
        if (options.out / f"{name}.json").exists():
            raise th.InputError(f"{options.out} already contains {name}.json: add --overwrite")
    device = _validate_device(options.device)

    for name, script in scripts.items():
        context = ExperimentContext(
            name, options.out, options.quick, device, options.seed, options.data, options.strain
        )
        start = time.perf_counter()
        results = script.run_experiment(context)
        seconds = time.perf_counter() - start
        print(f"{name}: {seconds:.1f} s, {context.save_results(results, seconds)}", flush=True)


def _resolve_name(text: str) -> str:
    name = NAMES_BY_NUMBER.get(text.lstrip("0"), text.lower().replace("_", "-"))
    if name not in SCRIPTS:
        raise th.InputError(f"there is no experiment {text!r}: choose from {', '.join(SCRIPTS)}")
    return name


def _validate_device(name: str) -> torch.device:
    try:
        return torch.Generator(name).device
    except RuntimeError as error:
        raise th.InputError(f"device {name!r} is not available") from error


if __name__ == "__main__":
    main()
