"""Writes cases.json: made-up predictions, with what scikit-learn, SciPy and R's pROC say of them.

Needs Rscript with pROC (Debian: r-cran-proc). Run: scripts/yardstick.sh crates/stats/tests/make_cases.py
"""

import json
import subprocess
import warnings
from pathlib import Path

import numpy as np
from scipy import special, stats
from sklearn import metrics

R = """
suppressMessages(library(pROC)); d <- read.csv(file("stdin"), header = FALSE)
curve <- function(p) roc(d$V1, p, levels = c(0, 1), direction = "<")
t <- roc.test(curve(d$V2), curve(d$V3), method = "delong", paired = TRUE)
cat(sprintf("%.17g", c(t$estimate[1] - t$estimate[2], t$conf.int, t$p.value)))
"""


def scores(y, p):
    scored = [c for c in range(p.shape[1] == 2, p.shape[1]) if 0 < (y == c).sum() < len(y)]
    return {
        "acc": metrics.accuracy_score(y, p.argmax(1)),
        "bacc": metrics.balanced_accuracy_score(y, p.argmax(1)),
        "f1": metrics.f1_score(y, p.argmax(1), average="macro"),
        "nll": metrics.log_loss(y, p, labels=range(p.shape[1])),
        "auc": np.mean([metrics.roc_auc_score(y == c, p[:, c]) for c in scored]),
        "ap": np.mean([metrics.average_precision_score(y == c, p[:, c]) for c in scored]),
    }


def proc(y, a, b):
    table = "".join(f"{int(y)},{a:.17g},{b:.17g}\n" for y, a, b in zip(y, a, b, strict=True))
    return [float(x) for x in subprocess.check_output(["Rscript", "-e", R], input=table, text=True).split()]


def obuchowski(y, patients, a, b):
    """From every pair of a positive and a negative slide."""
    wins = sum(sign * (np.sign(p[y][:, None] - p[~y]) + 1) / 2 for sign, p in [(1, a), (-1, b)])
    gap, (m, n), everyone = wins.mean(), wins.shape, np.unique(patients)
    v10, v01 = (
        np.array([(wins.mean(axis)[patients[side] == i] - gap).sum() for i in everyone])
        for axis, side in [(1, y), (0, ~y)]
    )
    i, i10, i01 = len(everyone), len(set(patients[y])), len(set(patients[~y]))
    s10, s01, s11 = i10 / (i10 - 1) / m * v10 @ v10, i01 / (i01 - 1) / n * v01 @ v01, i / (i - 1) * v10 @ v01
    error = np.sqrt(s10 / m + s01 / n + 2 * s11 / (m * n))
    return [gap, *stats.norm.interval(0.95, gap, error), 2 * stats.norm.sf(abs(gap) / error)]


def case(seed, slides, classes, present, levels, patients):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(slides) % (present + 1) % present)
    who = np.arange(slides) if patients == slides else rng.integers(patients, size=slides)
    shared = rng.normal(size=(patients, classes))[who]
    logits = [gain * np.eye(classes)[y] + shared + rng.normal(size=(slides, classes)) for gain in (2, 1)]
    # Few levels make many ties.
    counts = [np.round(special.softmax(each, 1) * levels) + 1 for each in logits]
    a, b = (each / each.sum(1, keepdims=True) for each in counts)
    losses = [-np.log(p[np.arange(slides), y]) for p in (a, b)]
    paired = stats.ttest_rel(*losses)
    return {
        "labels": y.tolist(),
        "patients": who.tolist(),
        "models": [a.tolist(), b.tolist()],
        "scores": scores(y, a),
        "delong": proc(y == 1, a[:, 1], b[:, 1]) if patients == slides else obuchowski(y == 1, who, a[:, 1], b[:, 1]),
        "paired_nll": [losses[0].mean() - losses[1].mean(), *paired.confidence_interval(), paired.pvalue]
        if patients == slides
        else None,
    }


warnings.simplefilter("ignore")
shapes = [(40, 2, 2, 1e6, 40), (60, 2, 2, 4, 60), (9, 2, 2, 1e6, 9), (45, 3, 3, 8, 45), (30, 4, 3, 1e6, 30)]
shapes += [(60, 2, 2, 1e6, 20), (50, 2, 2, 4, 30)]
cases = [case(seed, *shape) for seed, shape in enumerate(shapes)]
Path(__file__).with_name("cases.json").write_text("[\n" + ",\n".join(map(json.dumps, cases)) + "\n]\n")
