import pytest
from pydantic import ValidationError

from app.settings import Settings


@pytest.mark.parametrize(
    "keys", ["s3cret", "root:s3cret", "admin:", "admin:s3cret,", "admin:s3cret,train:s3cret", " "]
)
def test_malformed_keys_are_refused_without_being_shown(keys):
    with pytest.raises(ValidationError, match=r"entry \d") as refused:
        Settings(api_keys=keys)
    assert "s3cret" not in str(refused.value)
