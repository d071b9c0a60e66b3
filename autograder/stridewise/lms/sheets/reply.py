"""The sheet that goes back. An LMS takes each cell in it as a change, so it holds the least."""

from dataclasses import dataclass, field

from stridewise.lms.sheets.tables import GradeSheet, as_text, render


@dataclass
class SheetReply:
    """`columns` are ours, and `cells` is what we put into them, by row and column."""

    sheet: GradeSheet
    columns: set[int] = field(default_factory=set)
    cells: dict[tuple[int, int], str] = field(default_factory=dict)

    @property
    def rows(self) -> set[int]:
        return {row for row, _ in self.cells}

    def encoded(self) -> bytes:
        sheet, columns = self.sheet, sorted(self.columns.union(self.sheet.identifying))
        rows = (
            [self._cell(row, column) for column in columns]
            for row in sorted(self.rows.union(sheet.heading_rows))
        )
        return render(rows, sheet.delimiter, sheet.quote_all).encode(sheet.encoding)

    def _cell(self, row: int, column: int) -> str:
        text = self.cells.get((row, column), self.sheet.rows[row][column])
        # Students choose their names, and no LMS stores them from an upload.
        return as_text(text) if column in self.sheet.name_columns else text
