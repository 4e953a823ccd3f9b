import pytest

from gateway.settings import Settings
from gateway.upstream.credential import Credential
from ledger.accounts.google_secrets import GoogleSecret


def account(location):
    return GoogleSecret("vertex_service_account", "key", project="p", location=location)


@pytest.mark.parametrize(
    ("secret", "host", "place"),
    [
        (GoogleSecret("developer_key", "key"), "generativelanguage", ""),
        (GoogleSecret("vertex_express_key", "key"), "aiplatform", "publishers/google/"),
        (account("global"), "aiplatform", "projects/p/locations/global/publishers/google/"),
        (account("eu"), "aiplatform.eu.rep", "projects/p/locations/eu/publishers/google/"),
        (
            account("us-east1"),
            "us-east1-aiplatform",
            "projects/p/locations/us-east1/publishers/google/",
        ),
    ],
)
def test_each_kind_and_location_has_googles_own_host(tmp_path, secret, host, place):
    url = Credential("id", secret, Settings(data_dir=tmp_path)).url("v1", "models", in_project=True)
    assert url == f"https://{host}.googleapis.com/v1/{place}models"
