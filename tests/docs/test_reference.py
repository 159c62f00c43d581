"""The Python reference and the list of error codes are complete."""

import re

from tests.docs.generate_reference import build_reference, list_error_types
from tests.support.api_requests import assert_problem
from tests.support.paths import ROOT

ERROR_ROW = re.compile(r"^\| `(\w+)` \| (\d{3}) \| `(\w+)` \| \w", re.MULTILINE)
# The router raises this one, so it has no class of its own.
ROUTER_ERROR = ("method_not_allowed", "405", "SimfuseError")


def test_python_reference_is_current():
    assert (ROOT / "docs/reference.md").read_text() == build_reference(), "Run `make reference`."


def test_every_error_code_is_documented():
    expected = {
        (error_type.code, str(error_type.status), error_type.__name__)
        for error_type in list_error_types()
    }
    documented = set(ERROR_ROW.findall((ROOT / "docs/errors.md").read_text()))
    assert documented == expected | {ROUTER_ERROR}


def test_unsupported_method_has_documented_code(api):
    assert_problem(api.patch("/v1/keys"), 405, code="method_not_allowed", match="Not Allowed")
