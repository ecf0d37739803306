import shutil

import matplotlib.image
import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from bert_tf.commands import attention
from bert_tf.inference.model import given_model
from bert_tf.reports.plots import fonts_for

TEXT = '</script><img src=x onerror="document.title=1"> $a$ {{data}}'
PAIR = "Die Straße 今天 ☃"


@pytest.fixture
def folder(run, tmp_path, toy):
    flags = {"model": toy("pairs"), "text": TEXT, "text_pair": PAIR, "output_dir": tmp_path}
    run("plot_attention", {**flags, "heads": "0,-1"})
    return tmp_path


@pytest.fixture
def measured(loaded):
    return attention.self_attention(given_model(loaded("pairs"), "model"), [TEXT, PAIR])


def test_the_weights_are_a_softmax_of_the_scores(loaded, measured):
    model = loaded("pairs")
    batch = attention.encode(given_model(model, "model"), measured.texts)[0].take(np.arange(1))
    hidden = model.encoder.embeddings(batch["input_ids"], batch["segment_ids"])
    layer = model.encoder.blocks[0].attention
    query, key = (part(hidden).numpy()[0, :, 8:16] for part in (layer.query, layer.key))
    expected = np.exp(query @ key.T / 8**0.5)
    np.testing.assert_allclose(
        measured.weights[0, 1], expected / expected.sum(1)[:, None], atol=1e-5
    )
    assert measured.tokens[-2] == "[UNK] ☃"


def test_the_picture_and_the_page_in_a_browser(folder, measured):
    assert matplotlib.image.imread(folder / "attention.png").shape[0] > 26 * len(measured.tokens)
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(offline=True)
        errors, requests = [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto((folder / "attention.html").as_uri())
        assert page.locator("#texts").inner_text() == f"{TEXT}\n{PAIR}"
        assert page.locator("#tokens bdi").all_inner_texts() == measured.tokens
        page.get_by_label("Layer").select_option("1")
        for head, maps in (("2", measured.weights[1, 2]), ("mean", measured.weights[1].mean(0))):
            page.get_by_label("Head").select_option(head)
            page.locator("#tokens button").nth(5).hover()
            shown = [float(t[:-1]) for t in page.locator("#tokens small").all_inner_texts()]
            assert shown == pytest.approx(100 * maps[5], abs=0.06)
        assert (page.title(), page.locator("img").count()) == ("Attention", 0)
        assert (errors, len(requests)) == ([], 1)


def test_a_character_without_a_font_is_reported():
    assert fonts_for("Größe\U000f0000")[1] == {"\U000f0000"}


def test_too_long_a_text_is_refused(refusal, tmp_path, toy):
    flags = {"model": toy("pairs"), "text": "the " * 63, "output_dir": tmp_path}
    assert "65 tokens; 64 can be shown" in refusal("plot_attention", flags)
