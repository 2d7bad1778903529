"""`divshift score` on synthetic files of the challenges' sizes, with trec_eval beside it.

python -m benchmarks.challenges
"""

import sys

import numpy as np
import polars as pl
from upath import UPath

from benchmarks import inputs
from benchmarks.measure import DIVSHIFT, compare, run
from divshift.stats.challenges.geolifeclef import write_submission

PLACES = 42_405
IMAGES = 8000
CLASSES = 1000
TREC_EVAL = """
import sys, pandas as pd, pytrec_eval
lines, truth = pd.read_csv(sys.argv[1], sep=";", names=["image", "label", "p"]), pd.read_csv(sys.argv[2]).dropna()
relevant = {str(int(label)): dict.fromkeys(rows.ImageId.astype(str), 1) for label, rows in truth.groupby("ClassId")}
for rows in (lines, lines[lines.image.isin(truth.ImageId)]):
    run = {str(label): dict(zip(own.image.astype(str), own.p)) for label, own in rows.groupby("label")}
    print(pd.DataFrame(pytrec_eval.RelevanceEvaluator(relevant, {"map"}).evaluate(run)).loc["map"].mean())
"""


def main() -> None:
    folder = inputs.scratch("challenges")
    random = np.random.default_rng(0)
    classes = (random.integers(0, 31_435, (PLACES, 1)) + np.arange(150) * 7) % 31_435
    predictions = pl.DataFrame({"classes": classes, "scores": -np.sort(-random.random((PLACES, 150), np.float32))})
    write_submission(UPath(folder, "places.csv"), pl.Series(range(PLACES)), predictions)
    pl.DataFrame({"id": range(PLACES), "species_id": classes[:, 25]}).write_csv(folder / "places-truth.csv")
    command = [DIVSHIFT, "score", folder / "places.csv", "--task=geolifeclef", "--truth", folder / "places-truth.csv"]
    compare(f"a submission of {PLACES:,} rows", {"DivShift": run(*command)})

    truth = random.integers(0, 2 * CLASSES, IMAGES)
    image, label = np.divmod(np.arange(IMAGES * CLASSES), CLASSES)
    chance = random.random(len(image)) ** np.where(truth[image] == label, 0.01, 1)
    pl.DataFrame([image, label, chance]).write_csv(folder / "run.txt", separator=";", include_header=False)
    answers = pl.DataFrame({"ImageId": range(IMAGES), "ClassId": truth})
    answers.with_columns(pl.when(pl.col("ClassId") < CLASSES).then("ClassId")).write_csv(folder / "truth.csv")
    costs = {
        "DivShift": run(DIVSHIFT, "score", folder / "run.txt", "--task=plantclef", "--truth", folder / "truth.csv"),
        "pandas and trec_eval": run(sys.executable, "-c", TREC_EVAL, folder / "run.txt", folder / "truth.csv"),
    }
    ours, theirs = ([float(line.split()[-1]) for line in cost.output.splitlines()[-2:]] for cost in costs.values())
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
    compare(f"a run of {len(image):,} lines", costs)


if __name__ == "__main__":
    main()
