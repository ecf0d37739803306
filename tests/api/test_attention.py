import matplotlib.image
import numpy as np
import pytest
from playwright.sync_api import expect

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


def shown_shares(page):
    return [float(text[:-1]) / 100 for text in page.locator("#tokens small").all_inner_texts()]


def test_the_picture_and_the_page_in_a_browser(folder, measured, page):
    assert matplotlib.image.imread(folder / "attention.png").shape[0] > 26 * len(measured.tokens)
    page.goto((folder / "attention.html").as_uri())
    assert page.locator("#texts").inner_text() == f"{TEXT}\n{PAIR}"
    assert page.locator("#tokens bdi").all_inner_texts() == measured.tokens
    page.get_by_label("Layer").select_option("1")
    for head, maps in (("2", measured.weights[1, 2]), ("mean", measured.weights[1].mean(0))):
        page.get_by_label("Head").select_option(head)
        page.locator("#tokens button").nth(5).hover()
        assert shown_shares(page) == pytest.approx(maps[5], abs=6e-4)
    assert (page.title(), page.locator("img").count()) == ("Attention", 0)


def test_after_back_the_page_draws_what_its_menus_say(folder, page):
    page.goto((folder / "attention.html").as_uri())
    cell = page.locator("#map tbody td").nth(1)
    at_first = cell.get_attribute("style")
    page.get_by_label("Layer").select_option("1")
    page.get_by_label("Head").select_option("2")
    assert (chosen := cell.get_attribute("style")) != at_first
    page.goto((folder / "attention.png").as_uri())
    page.go_back()
    expect(page.get_by_label("Layer")).to_have_value("1")
    expect(cell).to_have_attribute("style", chosen)


def test_a_click_or_enter_pins_a_token(folder, measured, page):
    page.goto((folder / "attention.html").as_uri())
    token = page.locator("#tokens button").nth
    for number, pin in ((3, token(3).click), (6, lambda: token(6).press("Enter"))):
        pin()
        token(9).hover()
        page.keyboard.press("Tab")
        expect(token(number)).to_have_attribute("aria-pressed", "true")
        assert shown_shares(page) == pytest.approx(measured.weights[0, 0, number], abs=6e-4)
    token(6).click()
    token(2).hover()
    assert shown_shares(page) == pytest.approx(measured.weights[0, 0, 2], abs=6e-4)


def test_the_map_scrolls_in_a_box_with_its_labels_in_view(folder, page):
    page.goto((folder / "attention.html").as_uri())
    box = page.locator("#map-box")
    box.scroll_into_view_if_needed()
    assert box.evaluate("box => (box.scrollTo(9999, 9999), box.scrollLeft * box.scrollTop)") > 0
    for labels in ("thead th", "tbody th"):
        expect(box.locator(labels).last).to_be_in_viewport(ratio=0.9)
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_character_without_a_font_is_reported():
    assert fonts_for("Größe\U000f0000")[1] == {"\U000f0000"}


def test_too_long_a_text_is_refused(refusal, tmp_path, toy):
    flags = {"model": toy("pairs"), "text": "the " * 63, "output_dir": tmp_path}
    assert "65 tokens; 64 can be shown. Shorten --text." in refusal("plot_attention", flags)
    flags |= {"text": "the", "text_pair": "the " * 63}
    assert "Shorten --text_pair." in refusal("plot_attention", flags)
