"""Published estimators at full size, against SCS, Clarabel and specialised solvers at 1e-6."""

import argparse
import math
import time
import warnings

import numpy as np
import published
from literature_peers import Peers, Target, Timing

ACCURACY = 1e-6
# A conic peer gets this many times our time, within these seconds, and always more than we took.
PATIENCE, LEAST_WAIT, MOST_WAIT = 40, 1, 10
TIME_LIMIT = 30


def timed(call):
    """The best of the runs that fit in a second, up to five. The first may compile, so one more follows."""
    times = []
    while len(times) < 5 and sum(times) < (TIME_LIMIT if len(times) == 1 else 1):
        started = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - started)
    return min(times), result


def ours(name, natural):
    """The case, the seconds at the peers' accuracy, that fit, and the seconds at the default tolerance."""
    estimator, small = published.load(name, natural=natural)
    estimator.fit(**small.arguments)
    case = published.CASES[name](True, natural)

    def fit(**options):
        return estimator.fit(**case.arguments, time_limit=TIME_LIMIT, **options)

    seconds, result = timed(lambda: fit(tol=ACCURACY))
    allowed = ACCURACY * max(abs(result.objective), case.scale)
    if result.status == "optimal" and result.gap > allowed:
        # Our tolerance is relative to a larger scale than the one that the peers are held to.
        tol = ACCURACY * allowed / result.gap / 10
        seconds, result = timed(lambda: fit(tol=tol))
    return case, seconds, result, timed(fit)[0] if seconds < 2 else math.nan


def compared(timing, seconds):
    return f"{timing.name} {timing.text}: {timing.seconds / seconds:.3g}x"


def summarise(title, ratios):
    if ratios:
        least, values = min(ratios, key=lambda name: ratios[name][0]), [each[0] for each in ratios.values()]
        bounds = sum(not finished for _, finished in ratios.values())
        print(
            f"{title}, {len(ratios)} programs: geometric mean {np.exp(np.mean(np.log(values))):.1f}x, "
            f"least {ratios[least][0]:.2f}x ({least}); {bounds} of the ratios are lower bounds"
        )


def main(names=(), natural=None, ours_only=False):
    natural = not published.PLAIN.exists() if natural is None else natural
    warnings.simplefilter("ignore")
    names = names or list(published.CASES if natural else published.ALIASES)
    certified, conic, specialised = 0, {}, {}
    with Peers() as peers:
        for name in map(published.gallery_name, names):
            label = name if natural else published.ALIASES[name]
            try:
                case, seconds, fit, default = ours(name, natural)
            except Exception as error:
                print(f"{label:<30} failed: {type(error).__name__}: {str(error).splitlines()[0]}", flush=True)
                continue
            is_certified = fit.status == "optimal" and math.isfinite(fit.gap)
            certified += is_certified
            line = [
                f"{label:<30} {seconds:8.3g} s (default {default:.3g})  {fit.solver}, {fit.status}, "
                f"gap {fit.gap:.0e}, {np.mean(fit.theta != 0):.0%} nonzero"
            ]
            if not ours_only:
                target = Target(fit.objective, ACCURACY * max(abs(fit.objective), case.scale))
                cap = max(min(PATIENCE * seconds, MOST_WAIT), LEAST_WAIT, 1.5 * seconds)
                for ratios, timings in (
                    (conic, peers.conic(name, natural, target, cap)),
                    (specialised, peers.specialised(case, target)),
                ):
                    line += [compared(timing, seconds) for timing in timings]
                    if timings:
                        best = Timing.best(timings)
                        ratios[label] = best.seconds / seconds, best.finished
            print(*line, sep=" | ", flush=True)
    print(f"{certified} of {len(names)} certified")
    summarise("against the faster conic solver", conic)
    summarise("against specialised solvers", specialised)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--ours-only", action="store_true", help="run no peers")
    parser.add_argument("--gallery", action="store_true", default=None, help="use the gallery's spellings")
    options = parser.parse_args()
    main(options.names, options.gallery, options.ours_only)
