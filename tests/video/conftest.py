import pytest

from tests.helpers import filming


@pytest.fixture(scope="session")
def encoder_settings(tmp_path_factory):
    return filming.save_tiny_encoders(tmp_path_factory.mktemp("encoders"))
