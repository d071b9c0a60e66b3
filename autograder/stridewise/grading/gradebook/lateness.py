"""The course's late policy, applied to the score as it stands and not as it was autograded."""

from nbgrader.preprocessors import AssignLatePenalties

from stridewise.errors import StridewiseError
from stridewise.grading.course import Course


class Lateness:
    def __init__(self, course: Course) -> None:
        config = course.config
        method = config.LateSubmissionPlugin.get("penalty_method", "none")
        self.has_policy = "plugin_class" in config.AssignLatePenalties or method != "none"
        try:
            with course.importable():
                penalties = AssignLatePenalties(config=config)
                penalties.init_plugin()
        except Exception as error:
            raise StridewiseError(
                f"The late-penalty plugin cannot be loaded: {error} Mend nbgrader_config.py."
            ) from None
        self._plugin = penalties.plugin_inst

    def penalty(self, student: str, score: float, seconds_late: float) -> float | None:
        """For one notebook, as in nbgrader."""
        if seconds_late <= 0 or not self.has_policy:
            return None
        try:
            penalty = self._plugin.late_submission_penalty(student, score, seconds_late)
            return None if penalty is None else min(max(float(penalty), 0.0), score)
        except Exception as error:
            raise StridewiseError(
                f"The late-penalty plugin failed for {student}: {error!r}. Mend it and try again."
            ) from None
