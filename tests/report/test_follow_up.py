"""Which of a person's visits may be subtracted from each other."""

import pandas as pd
import pytest

from bidsssm.model.file import read_model
from bidsssm.report.person.follow_up import change_sentence, incomparable_sentence
from tests.helpers import group_file


@pytest.mark.parametrize(
    ("facts", "is_subtracted"),
    [
        ({"reconstruction": ["OSEM, 5 mm filter", "OSEM, 5 mm filter"]}, True),
        ({"reconstruction": ["OSEM, 5 mm filter", None]}, True),
        ({"reconstruction": ["OSEM, 5 mm filter", "PSF"]}, False),
        ({"uptake_minutes": [45, 60]}, True),
        ({"uptake_minutes": [25, 240]}, False),
    ],
)
def test_only_visits_of_one_protocol_are_subtracted(derived, facts, is_subtracted):
    model = read_model(group_file(derived, "model.zip"))
    sessions = pd.DataFrame(
        {
            "session_id": ["ses-1", "ses-2"],
            "z": [1.0, 2.0],
            "status": "scored",
            "role": "prospective",
            "is_held_out": False,
            "date": pd.to_datetime(["2020-01-01", "2021-01-01"]),
        }
        | facts
    )
    assert (change_sentence(model, sessions) is not None) == is_subtracted
    assert (incomparable_sentence(model, sessions) is None) == is_subtracted
