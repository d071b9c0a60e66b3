"""A late policy for nbgrader. In `nbgrader_config.py`:

c.AssignLatePenalties.plugin_class = "stridewise.lms.late.LatePolicy"
c.LatePolicy.grace_minutes = 15
c.LatePolicy.percent_per_day = 10
"""

import math

from nbgrader.plugins import BasePlugin
from traitlets import Float

_DAY = 24 * 60 * 60


class LatePolicy(BasePlugin):  # type: ignore[misc]
    grace_minutes = Float(
        0, min=0, help="Minutes after the due date that cost nothing. Days count from their end."
    ).tag(config=True)
    percent_per_day = Float(
        10, min=0, max=100, help="Percent of the points earned that each day begun costs."
    ).tag(config=True)
    max_percent = Float(100, min=0, max=100, help="The most that lateness can cost.").tag(
        config=True
    )

    def late_submission_penalty(
        self, student_id: str, score: float, total_seconds_late: float
    ) -> float:
        days = math.ceil(max(0.0, total_seconds_late - 60 * self.grace_minutes) / _DAY)
        return score * min(days * self.percent_per_day, self.max_percent) / 100
