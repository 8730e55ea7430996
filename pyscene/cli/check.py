"""pyscene check"""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from pyscene.cli import options
from pyscene.cli.terminal import err, report, report_classes, report_facts
from pyscene.data import Dataset
from pyscene.data.names import plural
from pyscene.data.opening import choose_split, read_dataset
from pyscene.data.validation import ValidationReport, validate
from pyscene.errors import InputError
from pyscene.export.picture import check_picture_path, save_picture
from pyscene.visualization.contact_sheet import draw_dataset

SHEET = Path("pyscene-check.jpg")


@options.reads_data
def check(
    path: options.Data,
    reading: options.Reading,
    sheet: Annotated[
        Path | None,
        Option(metavar="PICTURE", help=f"Where to write the contact sheet. [default: {SHEET}]"),
    ] = None,
) -> None:
    """Show how a dataset is read, and all that is wrong with it."""
    if sheet:
        check_picture_path(sheet)
    data = read_dataset(path, **reading)
    with err.status("Reading every image"):
        found = validate(data)
    if len(counts := {count for count, _ in found.bands}) > 1 and counts != {1, 3}:
        kinds = (f"{name} has {count}" for (count, _), name in found.bands.items())
        found.problems.append(f"the images differ in their number of bands: {', '.join(kinds)}")
    report_facts(_facts(data, found, reading["split"]))
    report()
    rows = [
        (name, f"{share:.2%}" if count else "absent", f"{count:,}")
        for name, share, count in zip(data.classes, found.shares, found.images, strict=True)
    ]
    report_classes([("class", "pixels", "images"), *rows], data.colors)
    for lines, noun, style in ((data.notes, "note", "yellow"), (found.problems, "problem", "red")):
        if lines:
            report(f"\n{plural(len(lines), noun)}", f"bold {style}")
            report("\n".join(f"  {line}" for line in lines))
    if found.readable:
        try:
            save_picture(draw_dataset(data, found), sheet or SHEET)
            report(f"\nContact sheet: {sheet or SHEET}")
        except InputError as error:  # a sheet that nobody asked for does not fail the check
            if sheet:
                raise
            report(f"\nNo contact sheet; name another file with --sheet. {error}", "yellow")
    if found.problems:
        raise Exit(1)


def _facts(data: Dataset, found: ValidationReport, split: str | None) -> dict[str, str]:
    share = found.unlabelled / max(found.unlabelled + found.pixels.sum(), 1)
    facts = {"Layout": data.layout, "Images": f"{len(found.readable):,}"}
    if found.bands.keys() - {(3, "uint8")}:
        facts["Bands"] = ", ".join(f"{count} of {dtype}" for count, dtype in found.bands)
    if data.splits and not split:
        facts["Splits"] = ", ".join(f"{name} {len(data.split(name)):,}" for name in data.splits)
        facts["Fit on"] = choose_split(data, "train")[1]
        facts["Evaluate on"] = choose_split(data, "test")[1]
    which = data.unlabelled
    if which == "nothing" and share:
        which = "pixels without data, or outside their mask or outline"
    return facts | {"Unlabelled": f"{which} ({share:.2%} of the pixels)"}
