"""`make soak`: compare chains of retries with fresh runs, on generated workflows. No case may fail."""

import argparse
import sys
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tests.differential.cases import check_on_engine, check_on_paper


def attempt(check, seed):
    try:
        return check(seed) + Counter(cases=1)
    except Exception:
        traceback.print_exc()
        return Counter(failed=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--on-paper", type=int, default=10_000, help="how many cases to run in memory")
    parser.add_argument("--on-engine", type=int, default=100, help="how many to run with real commands and git")
    parser.add_argument("--seed", type=int, default=0, help="the first case's")
    options, failed = parser.parse_args(), 0
    with ProcessPoolExecutor() as pool:
        for check, cases in ((check_on_paper, options.on_paper), (check_on_engine, options.on_engine)):
            counts = sum(pool.map(partial(attempt, check), range(options.seed, options.seed + cases)), Counter())
            print(f"{check.__name__}: {counts.pop('cases', 0)} of {cases} cases passed")
            print("".join(f"  {count:8} {name}\n" for name, count in sorted(counts.items())), end="", flush=True)
            failed += counts["failed"]
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
