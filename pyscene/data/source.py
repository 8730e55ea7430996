"""What a layout's reader works from: the files that were found, and what the user said of them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from pyscene.data.colors import Color, class_colors
from pyscene.data.dataset import Dataset, Doubt, Entry
from pyscene.data.limits import check_class_count
from pyscene.data.pairing import Named, Pair, named, pair, under
from pyscene.data.tables import Table, find_table
from pyscene.data.tables.rows import title_problem
from pyscene.data.tree import File, pictures
from pyscene.errors import InputError


@dataclass
class Source:
    files: list[File]
    images: list[File] | None = None
    masks: list[File] | None = None
    classes: Table | None = None
    unlabelled: Collection[int | Color] = ()
    undrawn: str | None = None  # "background" or "unlabelled", if the user said which
    instances: bool = False  # the masks hold an id for each object
    layout: str | None = None  # if the user chose one
    attribute: str | None = None  # of a vector file, that holds the class
    notes: list[str] = field(default_factory=list, init=False)
    problems: list[str] = field(default_factory=list, init=False)
    doubt: Doubt | None = field(default=None, init=False)

    @property
    def background(self) -> bool:
        """Whether undrawn pixels are a class."""
        return self.undrawn != "unlabelled"

    @property
    def photos(self) -> list[File]:
        """The images that the user named, or else every picture."""
        return self.images or pictures(self.files)

    def find(self, *names: str) -> list[File]:
        return [file for file in self.files if file.name in names]

    def ending_in(self, *endings: str) -> list[File]:
        return [file for file in self.files if file.name.endswith(endings)]

    def table(self) -> Table | None:
        return self.classes or find_table(self.files)

    def images_under(self, folders: Collection[str]) -> Named:
        """The images that the user named, or else those in the layout's own `folders`."""
        return named(self.images) if self.images else under(pictures(self.files), folders)

    def pair(self, images: Named, masks: Named) -> list[Pair]:
        pairs = pair(images, masks, self.notes, self.problems)
        paired = {pair.image for pair in pairs}
        self.leave_out([image for _, image in images if image not in paired], "mask")
        return pairs

    def leave_out(self, images: list[File], lacking: str) -> None:
        """Note images without labels. An export often covers few of the images that it is given."""
        if self.images and not self.masks and len(images) > 1:
            self.notes.append(f"{len(images):,} other images have no {lacking}, and are left out")
        else:
            self.notes += [f"{image}: has no {lacking}" for image in images]

    def skip_empty(self, file: File) -> None:
        self.notes.append(f"{file}: has no shape, so it is skipped as not yet annotated")

    def check_title(self, table: Table, used: Collection[str]) -> None:
        """A title above a plain list would shift every name, and so leave the last one unused."""
        if not table.first_line or table.names[-1] in used:
            return
        first, second, *_ = names = table.names
        self.doubt = Doubt(title_problem(table.origin, first), (first, second))
        would_all_occur = set(names[:-1]) <= set(used) and table.first_line != "as a name"
        if would_all_occur or table.first_line == "unlike the rest":
            self.problems.append(self.doubt.problem)
        else:
            self.notes.append(
                f"{table.origin}: {first!r} is id 0 and {names[-1]!r} never occurs; "
                "if the first line is a title, put `# ` before it"
            )

    def refuse_options(self, layout: str) -> None:
        """For layouts whose files settle their classes."""
        if self.classes:
            raise InputError(f"{layout} names its own classes, so --classes does not apply")
        self.refuse_values(layout)

    def refuse_values(self, layout: str) -> None:
        """For layouts whose files hold no ids or colours."""
        if self.unlabelled:
            raise InputError(f"with {layout}, --unlabelled takes class names")

    def dataset(
        self,
        layout: str,
        classes: Sequence[str],
        entries: list[Entry],
        unlabelled: str,
        colors: Sequence[Color | None] = (),
    ) -> Dataset:
        check_class_count(len(classes), "the dataset")
        colors = class_colors(classes, colors)
        report = self.notes, self.problems, self.doubt
        return Dataset(layout, tuple(classes), colors, entries, unlabelled, *report)
