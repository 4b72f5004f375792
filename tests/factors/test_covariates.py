import numpy as np
import pytest

from bayesgp.errors import InputError
from bayesgp.io.environment_covariates import read_environment_covariates
from bayesgp.model.factors.covariates import Covariates

KNOWN = ["2019_Hays", "2020_Hays", "2020_Colby"]
CLEAN = "environment,rain,irrigated\n2019_Hays,1.5,no\n2020_Hays,2.5,yes\n2020_Colby,,no\n"
CLEAN += "2021_Hays,9,no\n"


def read(tmp_path, text):
    (tmp_path / "weather.csv").write_text(text, encoding="utf-8")
    return read_environment_covariates(tmp_path / "weather.csv", KNOWN)


@pytest.mark.parametrize(
    "text",
    [
        "Weather\n\nEnv;rain;irrigated\n2021_Hays;9;no\n2019 hays;1,5;No\n2020-HAYS;2,5;yes\n"
        "2020_Colby;NA;no\n",
        "rain,Site,Year,irrigated\n1.5,Hays,2019,no\n2.5,Hays,2020,yes\n.,Colby,2020,no\n"
        "9,Hays,2021,no\n",
        CLEAN + "Mean,4.3,\n",
    ],
)
def test_a_table_as_people_type_it_is_the_clean_one(tmp_path, text):
    clean = read(tmp_path, CLEAN)[0]
    assert clean.loc["2020_Hays"].to_dict() == {"rain": 2.5, "irrigated[yes]": 1}
    assert read(tmp_path, text)[0].equals(clean)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "2019_hays,3,no\n", "several rows for 2019_Hays"),
        (CLEAN.replace("2.5", "wet"), "row 3, column 'rain'"),
        (CLEAN.replace("2.5", "-999"), "code for missing"),
        ("environment,rain\nAmes,1\n", "No row"),
        ("environment,year\n2019_Hays,2019\n", "0 covariates"),
        (CLEAN + ",3,no\n", "row 6 names no environment"),
    ],
)
def test_a_faulty_table_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_thousands_parted_by_spaces_are_numbers(tmp_path):
    table = read(tmp_path, "environment,sun\n2019_Hays,1 250\n2020_Hays,1 410\n2020_Colby,980\n")[0]
    assert table["sun"].tolist() == [1250, 980, 1410]


def test_covariates_are_standardised_over_the_tested_environments(tmp_path):
    own = Covariates(read(tmp_path, CLEAN)[0].assign(soil=[1, 1, 1, 2]), KNOWN)
    assert (own.names, own.untested) == (["rain", "irrigated[yes]"], ["2021_Hays"])
    assert np.allclose(own.values[:, 0], [-1, 1, 0, 14])
    items = [note.items for note in own.notes]
    assert items == [("soil",), ("2020_Colby: rain",), ("2021_Hays",), ("2021_Hays: rain",)]
