"""Downloads of other systems, which would pass for a plain folder and make false students."""

import re
from collections.abc import Collection

from stridewise.lms.downloads.uploads import Upload

# In the path of a file.
_SYSTEMS = {
    "Sakai": re.compile(r"\)/Submission attachment\(s\)/", re.I),
    "Gradescope": re.compile(r"(?:^|/)submission_\d{4,}/"),
    "ILIAS": re.compile(r"(?:^|/)(?:Abgaben|Submissions)/(?:Team \d+/)?[^/]+_[^/]+_[^/]+_\d+/"),
}
# In what would be a student's id: a date, or what an LMS adds to a name.
_NO_STUDENT = re.compile(
    r"(?<!\d)(?:20\d\d([-_.])[01]?\d\1[0-3]?\d|[0-3]?\d([-_.])[0-3]?\d\2(?:20\d\d))(?!\d)"
    r"|(?<!\d)20\d\d[01]\d[0-3]\d[-_T ]?[0-2]\d[0-5]\d(?:[0-5]\d)?(?!\d)"
    r"|\d\d?,? 20\d\d\b|^\d+-\d+ - |_assignsubmission_|[-_ ]attempt[-_ ]?\d|_\d{3,}_\d{3,}_",
    re.I,
)


def foreign_system(upload: Upload, students: Collection[str]) -> str | None:
    """What made a file that was read as a plain folder's, if it plainly is no student's name."""
    path = str(upload.member.path)
    if upload.key in students:
        return None
    named = next((name for name, mark in _SYSTEMS.items() if mark.search(path)), None)
    return named or ("another system" if _NO_STUDENT.search(upload.key) else None)
