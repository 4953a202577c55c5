"""Excess is refused in little memory. The benchmark measures how quickly."""

import pytest

from tests.support.programs import run
from tools.bench.excess import EXCESS


@pytest.mark.unsanitized
@pytest.mark.parametrize("limit", EXCESS)
def test_a_file_past_a_limit_is_refused(limit, tmp_path):
    make, said = EXCESS[limit]
    (tmp_path / "g.yaml").write_text(make())
    capped = "prlimit", f"--data={256 << 20}"
    assert said in run(*capped, "daglane", "plan", tmp_path / "g.yaml", status=2).stderr
