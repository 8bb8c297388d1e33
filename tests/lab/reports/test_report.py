"""Claims, and the files of a report."""

import numpy as np
import pytest

from neurosim import lab


def test_claim_requires_a_bound_and_fails_on_nan():
    report = lab.Report("title")
    with pytest.raises(ValueError, match="needs at_least"):
        report.claim("anything", 1.0, source="measured")
    assert report.claim("inside", 0.0, source="measured", at_least=0, at_most=1).holds
    assert not report.claim("nan", np.nan, source="measured", at_most=1).holds
    assert not report.holds


def test_claim_is_formatted_with_enough_digits_to_show_why_it_fails():
    claim = lab.Report("title").claim("close", 0.99998, source="measured", at_least=0.99999)
    assert (claim.holds, claim.shown, claim.expected) == (False, "0.99998", "≥ 0.99999")


def test_csv_is_saved_and_linked(tmp_path):
    (script := tmp_path / "listing.py").write_text(
        "import pandas as pd\nfrom neurosim import lab\n"
        "def run(config):\n"
        "    report = lab.Report('Rows')\n"
        "    report.csv('all rows', pd.DataFrame({'x': [1, 2]}))\n"
        "    return report\n"
    )
    lab.Scenario.find(script).run(lab.Options(out=tmp_path))
    assert (tmp_path / "listing" / "all rows.csv").read_text().split() == ["x", "1", "2"]
    assert 'href="all%20rows.csv"' in (tmp_path / "listing" / "report.html").read_text("utf-8")


@pytest.mark.parametrize("name", ["../trace", "", "TRACE"])
def test_file_name_must_be_unique_and_plain(name):
    report = lab.Report("title")
    report.figure("trace", None)
    report.csv("trace", None)
    with pytest.raises(ValueError, match=f"the name of a figure must be unique.*name is '{name}'"):
        report.figure(name, None)
