"""pyscene evaluate"""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from pyscene import evaluation
from pyscene.cli import options
from pyscene.cli.terminal import report, report_classes, say
from pyscene.data.opening import open_for
from pyscene.errors import InputError
from pyscene.export.picture import check_picture_path, save_picture


@options.reads_data
def evaluate(
    path: options.Data,
    reading: options.Reading,
    model: options.Model = "outdoor",
    predictions: Annotated[
        Path | None, Option(metavar="DIR", help="Score the masks in this folder, with no model.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
    confusion: Annotated[
        Path | None, Option(metavar="PICTURE", help="Draw the confusion matrix.")
    ] = None,
    worst: Annotated[Path | None, Option(metavar="PICTURE", help="Draw the worst images.")] = None,
    device: options.Device = None,
) -> None:
    """Score a model, or masks from any tool, on labelled images."""
    if predictions and (model != "outdoor" or device):
        raise InputError(
            "--predictions scores masks that exist, so it takes no --model or --device"
        )
    for target in filter(None, (confusion, worst)):
        check_picture_path(target)
    data = open_for("test", path, **reading)
    if predictions:
        scores = evaluation.evaluate_masks(predictions, data)
    else:
        scores = evaluation.evaluate(model, data, device=device)
    if as_json:
        print(json.dumps(scores.to_dict()))
    else:
        report_classes(scores.rows(), scores.colors)
        report(f"\n{scores}", "bold")
    for picture, draw in ((confusion, scores.draw_confusion), (worst, scores.draw_worst)):
        if picture:
            save_picture(draw(), picture)
            say(f"Wrote {picture}.")
