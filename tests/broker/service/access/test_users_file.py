import pytest

from cordwood.service.access.users import read_users
from cordwood_client.errors import InvalidConfig


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"users": {\n},}', "line 2 is not JSON"),
        ("[]", 'no map of "users"'),
        ('{"users": {"ann": {"role": "Admin"}}}', "the role of 'ann' must be one of read-only"),
        ('{"users": {"ann": {"role": "admin"}}}', "a password hash of 'ann'"),
        (r'{"users": {"\ud800": {}}}', "cannot be a user's name"),
    ],
)
def test_a_refusal_names_its_cause(tmp_path, text, cause):
    (tmp_path / "users").write_text(text)
    with pytest.raises(InvalidConfig, match=cause):
        read_users(tmp_path / "users")
