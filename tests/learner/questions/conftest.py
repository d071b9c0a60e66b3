import pytest

from tests.learner.questions.quiz import write_quiz


@pytest.fixture(scope="session")
def quiz(tmp_path_factory):
    return write_quiz(tmp_path_factory.mktemp("quiz"))
