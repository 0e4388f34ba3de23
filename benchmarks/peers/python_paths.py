"""`python python_paths.py PEER` fits paths on request, as benchmarks/regression_peers.py describes.

Each peer returns the intercepts, and a row of coefficients for each value.
"""

import logging
import os
import signal
import sys
import time
import warnings

import numpy as np
import scipy.sparse

GROUP_SIZE = 5


def adelie(family, X, y, values, tol):
    import adelie as ad

    n, p = X.shape
    options = {"lmda_path": values, "tol": tol, "early_exit": False, "progress_bar": False}
    if family == "linear" and n > p:
        state = ad.gaussian_cov(np.asfortranarray(X.T @ X / n), X.T @ y / n, **options)
        return np.full(len(state.lmdas), y.mean()), state.betas
    glm = {"logistic": ad.glm.binomial, "poisson": ad.glm.poisson}.get(family, ad.glm.gaussian)
    groups = np.arange(0, p, GROUP_SIZE) if family == "group" else None
    X = ad.matrix.sparse(X) if scipy.sparse.issparse(X) else X
    # From an intercept of zero, its Newton steps overflow on large counts.
    offset = np.log(y.mean()) if family == "poisson" else 0.0
    state = ad.grpnet(X, glm(y), groups=groups, offsets=np.full(n, offset), irls_tol=tol, **options)
    return state.intercepts + offset, state.betas


def sklearn(family, X, y, values, tol):
    from sklearn.linear_model import LogisticRegression, lasso_path

    if family == "linear":
        theta = lasso_path(X, y - y.mean(), alphas=values, tol=tol, max_iter=10**6, copy_X=False)[1]
        return np.full(len(values), y.mean()), theta.T
    if family == "logistic":
        # liblinear penalises the intercept, by less when its column is large.
        options = {"solver": "liblinear", "intercept_scaling": 1000}
    else:
        options, y = {"solver": "saga", "warm_start": True}, y.argmax(axis=1)
    model = LogisticRegression(l1_ratio=1, tol=tol, max_iter=1000, random_state=0, **options)
    fits = (model.set_params(C=1 / (len(y) * value)).fit(X, y) for value in values)
    return tuple(zip(*((fit.intercept_.copy(), fit.coef_.T.flatten()) for fit in fits)))


def celer(family, X, y, values, tol):
    from celer import celer_path

    theta = celer_path(X, y - y.mean(), "lasso", alphas=values, tol=tol, max_iter=100, prune=True)[1]
    return np.full(len(values), y.mean()), theta.T


def skglm(family, X, y, values, tol):
    from skglm import datafits, penalties, solvers

    if family == "linear":
        solver = solvers.AndersonCD(tol=tol, fit_intercept=False)
        loss, response = datafits.Quadratic(), y - y.mean()
    else:
        solver = solvers.ProxNewton(tol=tol, max_iter=100)
        loss, response = (datafits.Logistic(), 2 * y - 1) if family == "logistic" else (datafits.Poisson(), y)
    theta, eta, rows = np.zeros(X.shape[1] + solver.fit_intercept), np.zeros(len(y)), []
    for value in values:
        # It updates theta and eta in place.
        rows.append(solver.solve(X, response, loss, penalties.L1(value), theta, eta)[0].copy())
    rows = np.array(rows)
    return (rows[:, -1], rows[:, :-1]) if solver.fit_intercept else (np.full(len(values), y.mean()), rows)


def read(layout, n, p, by_rows):
    if layout == "sparse":
        places = (np.fromfile(name).astype(np.int32) for name in ("indices", "indptr"))
        X = scipy.sparse.csc_matrix((np.fromfile("data"), *places), (n, p))
        X = X.tocsr() if by_rows else X
    else:
        X = np.asarray(np.fromfile("X").reshape(p, n).T, order="C" if by_rows else "F")
    return X, np.fromfile("y").reshape(-1, n).T.squeeze(), np.fromfile("values")


def write(intercepts, theta, count):
    theta = theta.toarray() if scipy.sparse.issparse(theta) else np.asarray(theta)
    rows = np.column_stack([np.asarray(intercepts), theta])
    np.pad(rows, ((0, count - len(rows)), (0, 0)), constant_values=np.nan).tofile("answer")


def interrupt(*_):
    raise TimeoutError


def timed(peer, arguments, limit):
    """Seconds on the clock and of the process, and the answer. Past the limit, infinite and None."""
    used, started = time.process_time(), time.perf_counter()
    try:
        signal.setitimer(signal.ITIMER_REAL, limit)
        answer = peer(*arguments)
        signal.setitimer(signal.ITIMER_REAL, 0)
    except Exception:  # Compiled code passes the interruption on under other names.
        if time.perf_counter() - started < limit:
            raise
    seconds = time.perf_counter() - started
    return (seconds, time.process_time() - used, answer) if seconds < limit else (np.inf, np.inf, None)


def serve(peer):
    # Whatever a peer prints must not pass for a reply.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    signal.signal(signal.SIGALRM, interrupt)
    warm = set()
    for request in sys.stdin:
        family, layout, n, p, tol, repeats, limit = request.split()
        X, y, values = read(layout, int(n), int(p), by_rows=peer is sklearn and family != "linear")
        if (kind := (family, layout)) not in warm:
            warm.add(kind)
            peer(family, X, y, values[:6:5].copy(), 1e-4)
        arguments = family, X, y, values, float(tol)
        seconds, used, answers = zip(*(timed(peer, arguments, float(limit)) for _ in range(int(repeats))))
        if (answer := answers[np.argmin(seconds)]) is not None:
            write(*answer, len(values))
        print(min(seconds), min(used), file=replies, flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)  # adelie logs each interruption.
    serve({peer.__name__: peer for peer in (adelie, sklearn, celer, skglm)}[sys.argv[1]])
