"""Times the operators beside their peers, checks the results, and writes JSON and a plot."""

import argparse
import os
import random
import sys
from pathlib import Path

import torch

from bench import machine, report, suites
from bench.case import Case
from bench.runner import HOST_BOUND, CaptureError, Runner

EXAMPLES = """a shape of your own reads like one of these:
  knn:Q=100,N=50000,D=128,k=10,dtype=float16,data=clustered
  knn_belief:Q=1024,N=7168,D=64,k=200,images=8
  index:Q=4,N=200000,D=128,k=10
  hinge:N=512,D=64
  pool:B=8,C=384,H=37,W=37,levels=3,layout=channels-last,passes=both"""


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m bench",
        description=__doc__,
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    names = ", ".join([*suites.SUITES, *suites.RANDOM])
    parser.add_argument("work", nargs="*", default=["main"], help=f"{names}, or a shape")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--seconds", type=float, default=0.3, help="for each contender")
    parser.add_argument("--count", type=int, default=24, help="of random searches")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="new each run")
    parser.add_argument("--skip", nargs="+", default=[], metavar="WORD", help="peers so named")
    parser.add_argument("--out", type=Path, default=Path("out/bench"), help="gets .json and .svg")
    parser.add_argument(
        "--eager", action="append", default=HOST_BOUND[:], metavar="PEER", help="no graph replay"
    )
    parser.add_argument("--resume", action="store_true", help="keep the rows that --out has")
    options = parser.parse_args()

    saved = options.out.with_suffix(".json")
    earlier = report.Results.load(saved) if options.resume else None
    options.seed = earlier.seed if earlier else options.seed

    cases: list[tuple[str, str, Case]] = []
    for work in options.work:
        if work in suites.RANDOM:
            cases += [(work, "", case) for case in suites.RANDOM[work](options.count, options.seed)]
        elif work in suites.SUITES:
            cases += [(work, name, case) for name, case in suites.SUITES[work].items()]
        else:
            try:
                cases.append(("own", "", suites.parse(work)))
            except (KeyError, TypeError, ValueError) as error:
                parser.error(f"{work!r} is neither a suite nor a shape ({error}); see --help")

    machine.configure(options.threads)
    torch.manual_seed(options.seed)

    if options.device.type == "cuda":
        torch.cuda.set_device(options.device.index or 0)
    options.out.parent.mkdir(parents=True, exist_ok=True)

    results = earlier or report.Results(machine.describe(options.device), options.seed, [])
    results.save(saved)
    for suite, name, case in cases[len(results.rows) :]:
        seconds = options.seconds / (5 if suite in suites.RANDOM else 1)
        # Pooling would be compiled anew for every shape, and a large case's warm-up takes too long.
        eager_only = suite == "large" or (suite, case.family) == ("random", "pool")
        skip = [*options.skip, "compiled"] if eager_only else options.skip
        try:
            row = Runner(options.device, seconds, skip, options.eager).run(suite, name, case)
        except CaptureError as peer:
            print(
                f"{peer} broke a graph capture; going on in a new process",
                file=sys.stderr,
                flush=True,
            )
            os.execv(sys.executable, [*sys.orig_argv, "--resume", "--eager", str(peer)])
        results.rows.append(row)
        print(report.details(results.rows[-1]), file=sys.stderr)
        results.save(saved)
    report.plot(results, options.out.with_suffix(".svg"))
    print(*results.sections().values(), sep="\n\n")

    if wrong := [row.case for row in results.rows if row.ours.agreement < 1]:
        sys.exit(f"pyscene's results differ from float64's for {' '.join(wrong)}")


if __name__ == "__main__":
    main()
