"""The hub's answers are mocked. Its cache is a real one."""

import httpx2
import huggingface_hub
import pytest
from huggingface_hub import constants, errors

from bert_tf import UserError
from bert_tf.checkpoints import hub
from bert_tf.io import files

REVISION = "0" * 40


@pytest.fixture
def answer(monkeypatch, tmp_path):
    """Makes every request to the hub fail with the given status, or with no answer at all."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))

    def fail_with(status):
        def fail(*arguments, **options):
            if status is None:
                raise httpx2.ConnectError("No network.")
            response = httpx2.Response(status, request=httpx2.Request("GET", "http://127.0.0.1"))
            raise errors.HfHubHTTPError("Refused.", response=response)

        for request in ("repo_info", "list_repo_tree"):
            monkeypatch.setattr(huggingface_hub.HfApi, request, fail)

    return fail_with


@pytest.mark.parametrize(
    "status, message", [(404, "no BERT model by that name"), (None, "cannot be reached")]
)
def test_a_wrong_name_is_told_from_a_missing_network(status, message, answer):
    answer(status)
    with pytest.raises(UserError, match=message):
        hub.download("owner/model", with_weights=True)


def test_a_cached_model_needs_no_network(answer, tmp_path):
    answer(None)
    cache = tmp_path / "models--owner--model"
    for name in ("config.json", "vocab.txt"):
        files.write_text(cache / "snapshots" / REVISION / name, "")
    files.write_text(cache / "refs/main", REVISION)
    folder = hub.download("owner/model", with_weights=False)
    with pytest.raises(UserError, match="no model.safetensors"):
        hub.download("owner/model", with_weights=True)
    (folder / hub.WEIGHTS_FILE).touch()
    assert hub.download("owner/model", with_weights=True) == cache / "snapshots" / REVISION
