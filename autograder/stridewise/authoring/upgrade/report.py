"""What an upgrade did, or would do, in words."""

import textwrap
from dataclasses import dataclass, field

# Not hidden, because Jupyter opens nothing in a hidden folder.
NEW_VERSIONS = "new-versions"

_CONFLICTS = f"""\
Stridewise's version of each is in {NEW_VERSIONS}/. Copy over what you want, and for an assignment \
run `stridewise build`."""
_HELD = f"""\
These could move a score or orphan an answer. To take one, copy it from {NEW_VERSIONS}/, and run \
`stridewise build` and `stridewise grade`."""
_UNBUILT = "To take these, run `stridewise build` and `stridewise grade`."
_UNRELEASED = "To generate them, run `stridewise build`, and then `stridewise grade`."
_ERRORS = "Then run `stridewise course upgrade` again."


@dataclass
class Report:
    is_dry_run: bool
    # The cells concerned, by the file's path in the course. None are listed for a whole file.
    taken: dict[str, list[str]] = field(default_factory=dict)
    conflicts: dict[str, list[str]] = field(default_factory=dict)
    held: dict[str, list[str]] = field(default_factory=dict)
    unbuilt: dict[str, list[str]] = field(default_factory=dict)
    unreleased: dict[str, list[str]] = field(default_factory=dict)
    errors: dict[str, list[str]] = field(default_factory=dict)
    added: list[str] = field(default_factory=list)
    released: list[str] = field(default_factory=list)
    # Sentences that say where the copies are.
    backups: list[str] = field(default_factory=list)

    def lines(self) -> list[str]:
        sections: list[tuple[str, dict[str, list[str]], str]] = [
            ("Updated", self.taken, ""),
            ("New chapters", {name: [] for name in self.added}, ""),
            ("Generated again, for you to hand out", {name: [] for name in self.released}, ""),
            ("Kept as you wrote it, though Stridewise changed it too", self.conflicts, _CONFLICTS),
            ("Held back, because there are submissions", self.held, _HELD),
            ("Not rebuilt, because a score could move", self.unbuilt, _UNBUILT),
            (
                "Not generated, because your own edits could move a score",
                self.unreleased,
                _UNRELEASED,
            ),
            ("Not upgraded", self.errors, _ERRORS),
        ]
        lines = []
        for heading, files, remedy in sections:
            if files:
                lines.append(f"{heading}:")
                for file, changes in files.items():
                    lines += [f"  {file}", *(textwrap.indent(each, "    ") for each in changes)]
                lines += [*textwrap.wrap(remedy, 96), ""]
        if not lines:
            return ["The course is up to date."]
        if self.is_dry_run:
            return ["A dry run: nothing was written. An upgrade would give this.", "", *lines[:-1]]
        return [*lines, *self.backups] if self.backups else lines[:-1]
