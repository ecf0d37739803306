"""The server's two pages, in a real browser."""

import contextlib
import json

import numpy as np
import pytest
from playwright.sync_api import expect

import bert_tf
from bert_tf.serving.index_service import IndexService
from bert_tf.serving.model_service import ModelService
from bert_tf.serving.options import ServeOptions
from tests.support import TRANSFORMERS, in_a_thread
from tests.toy_models import random_texts

# Each of the first two characters is two units of a JavaScript string.
TEXT = "👍𠮷 <img src=x onerror=alert(1)> the ferry 👍 leaves Größe at 天气 noon"
LONG = "the ferry leaves " * 200
KEY = "Schlüssel-密"

expect.set_options(timeout=30_000)


@pytest.fixture
def visit(page):
    """Serves a model, and opens its page. The result stops the server when it is closed."""
    with contextlib.ExitStack() as servers:

        def serve(model=None, key=None, **options):
            options = ServeOptions.from_arguments(options, model=model)
            service = IndexService(options) if options.index else ModelService(options)
            _, port = servers.enter_context(in_a_thread(service, key))
            page.goto(f"http://127.0.0.1:{port}/")
            return servers

        yield serve


def submit(page, *texts):
    for number, text in enumerate(texts):
        page.locator("textarea").nth(number).fill(text)
    page.locator("textarea").first.press("Control+Enter")


def answer(page, *texts):
    """Runs these texts, or with none the example, and returns the JSON that the page offers."""
    submit(page, *texts) if texts else page.get_by_text("Try an example").click()
    expect(page.locator("#result pre").or_(page.locator("#problem:not(:empty)"))).to_be_attached()
    assert not page.locator("#problem").text_content()
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    return json.loads(page.locator("#result pre").text_content())


def texts_of(page, selector):
    return page.locator(f"#result {selector}").all_text_contents()


def marks(page, within=""):
    """Where each mark starts in its text, in code points, and what it holds."""
    before_and_own = """marks => marks.map(mark => {
        const range = new Range();
        range.setStart(mark.parentNode, 0);
        range.setEndBefore(mark);
        return [range.toString(), mark.textContent];
    })"""
    found = page.locator(f"#result {within} .text mark").evaluate_all(before_and_own)
    return [(len(before), own) for before, own in found]


def bars(page):
    return dict(zip(texts_of(page, ".bars th"), texts_of(page, ".bars td:last-child"), strict=True))


def notes(page):
    return " ".join(texts_of(page, ".note"))


def test_a_classifier_of_pairs(page, visit, loaded):
    visit(model := loaded("pairs", long_text="truncate"))
    expect(page.get_by_role("heading", level=1)).to_have_text("pairs")
    assert answer(page)[0]["text_pair"] == page.get_by_label("B", exact=True).input_value()
    answer(page, TEXT[:40], "👍 it is late")
    expected = model.classify((TEXT[:40], "👍 it is late"))
    assert texts_of(page, "h2") == [expected.label] and not notes(page)
    assert bars(page) == {name: f"{share:.1%}" for name, share in expected.probabilities.items()}

    page.get_by_text("Show the words").press("Enter")
    expect(page.locator("#explanation")).to_be_focused()
    words = model.explain((TEXT[:40], "👍 it is late")).words
    least = max(abs(word.weight) for word in words) / 20
    assert marks(page) == [(word.start, word.text) for word in words if abs(word.weight) > least]
    answer(page, LONG, "a")
    assert "not read whole" in notes(page)


def test_what_is_said_of_an_explanation_stands_by_its_button(page, visit, loaded):
    visit(loaded("topics"), max_tokens=5000)
    answer(page, "the ferry " * 100)
    page.get_by_text("Show the words").click()
    expect(page.locator("#result #problem")).to_contain_text("too much work")
    expect(page.get_by_role("alert")).to_be_in_viewport()
    answer(page, "the ferry")


@pytest.mark.parametrize(
    ("options", "labels"),
    [
        ({"text_column": "title,text", "labels": "sea,bread"}, ["Title and text"]),
        ({"text_column": "a", "text_pair_column": "b"}, ["Texts, one on each line", "B"]),
    ],
)
def test_joined_and_paired_columns(options, labels, page, visit):
    visit(TRANSFORMERS / "MeanEmbedder", **options)
    answer(page)
    assert page.locator("label span:visible").all_text_contents() == labels


def test_several_labels_and_a_model_that_declines(page, visit, loaded):
    visit(model := loaded("topics"))
    assert page.locator("textarea:visible").count() == 1
    [result] = answer(page, TEXT)
    assert set(texts_of(page, ".chosen")) == set(model.classify(TEXT).labels)
    page.route("**/predict", lambda route: route.fulfill(json=[{**result, "abstained": True}]))
    answer(page, TEXT)
    assert texts_of(page, "h2") == ["The model declines to answer"] and len(bars(page)) == 3


def test_a_regressor_or_reranker_takes_one_text_or_two(page, visit, loaded):
    visit(model := loaded("regressor"))
    for texts, given in ((["a ferry"], "a ferry"), (["a ferry", "a boat"], ("a ferry", "a boat"))):
        answer(page, *texts)
        assert texts_of(page, "h2") == [f"Score: {model.classify(given).score:.3f}"]


def test_a_tagger(page, visit, loaded):
    visit(model := loaded("tagger"))
    answer(page)
    answer(page, TEXT)
    entities = model.tag(TEXT).entities
    assert len(entities) > 3 and marks(page) == [(each.start, each.text) for each in entities]
    labels = page.locator("mark").evaluate_all("marks => marks.map(mark => mark.dataset.label)")
    assert labels == [each.label for each in entities] and texts_of(page, ".text") == [TEXT]
    answer(page, "\u00ad")
    assert texts_of(page, "h2") == ["No entities found"]


def test_relations(page, visit, loaded):
    visit(loaded("relations"), tagger=loaded("tagger"))
    answer(page)
    [result] = answer(page, TEXT)
    assert marks(page) == [(each["start"], each["text"]) for each in result["entities"]]
    rows = [f"{r['head']['text']} → knows → {r['tail']['text']}" for r in result["relations"]]
    assert rows and sorted(texts_of(page, ".bars th")) == sorted(rows)
    answer(page, " ".join([TEXT] * 4))
    assert "too long to be read whole" in notes(page) and "too far apart" in notes(page)

    visit(loaded("relations"))
    answer(page)
    answer(page, "👍 <e1>Ada</e1> knows <e2>Bo</e2>")
    assert marks(page) == [(2, "Ada"), (12, "Bo")]


def test_a_reader(page, visit, loaded):
    visit(model := loaded("reader", version_2_with_negative=False))
    answer(page)
    answer(page, "When?", TEXT)
    expected = model.answer("When?", TEXT)
    assert expected.start > 0 and marks(page) == [(expected.start, expected.text)]
    answer(page, LONG, TEXT)
    assert "The question is too long" in notes(page)


def test_an_index(page, visit, loaded, tmp_path):
    text = " ".join(f"{line} {TEXT[:2]}." for line in random_texts(12, 12))
    documents = [{"id": "<b>one</b>", "title": "Ferries", "text": text}]
    bert_tf.index(documents, tmp_path / "index", model=loaded("pretrained"))
    visit(index=tmp_path / "index")
    hits = answer(page, "the ferry")["hits"]
    assert len(hits) > 1 and texts_of(page, ".text") == [hit["text"] for hit in hits]

    reader = loaded("reader", version_2_with_negative=False)
    visit(index=tmp_path / "index", reader=reader, min_score=0, passages=1)
    answers = answer(page, text.split()[-3])["answers"]
    assert any(each["passage"]["start"] for each in answers)
    assert marks(page) == [(a["start"] - a["passage"]["start"], a["text"]) for a in answers]
    assert "Ferries · <b>one</b>" in texts_of(page, "article small")[0]


def test_a_masked_lm(page, visit, loaded):
    visit(model := loaded("pretrained"))
    answer(page)
    answer(page, text := "👍 the [MASK] 𠮷 is [MASK].")
    assert marks(page) == [(6, "[MASK]"), (18, "[MASK]")] and not notes(page)
    assert texts_of(page, ".bars th") == [each.token for each in model.fill_mask(text)]
    answer(page, f"{LONG} [MASK]")
    assert "too long to be read whole" in notes(page)
    submit(page, "no mask")
    expect(page.get_by_role("alert")).to_contain_text("Put [MASK] where")


def test_a_generator(page, visit):
    visit(model := bert_tf.load(TRANSFORMERS / "EncoderDecoderModel", max_target_length=3))
    answer(page)
    answer(page, text := "d d e f g h i a " * 100)
    assert texts_of(page, "h2") == [model.generate(text).text]
    assert "not read whole" in notes(page) and "is cut off" in notes(page)


def test_embeddings(page, visit):
    visit(model := bert_tf.load(TRANSFORMERS / "MeanEmbedder"))
    assert len(answer(page)) == 3
    answer(page, f"{TEXT}\n\nthe tea\n{LONG * 3}\n")
    vectors = model.embed([TEXT, "the tea", LONG * 3])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    pairs = [(0, 1), (0, 2), (1, 2)]
    assert bars(page) == {
        f"{a + 1} and {b + 1}": f"{vectors[a] @ vectors[b]:.3f}" for a, b in pairs
    }
    assert "Text 3 is too long" in notes(page) and "Text 2" not in notes(page)


def test_a_slow_first_reply_does_not_replace_the_second(page, visit, loaded):
    visit(loaded("tagger"))
    # This page's requests cannot be aborted, so the first reply really arrives.
    page.evaluate("""() => {
        const real = fetch, held = new Promise(resolve => { window.release = resolve; });
        window.fetch = async (url, { signal, ...request }) => {
            window.fetch = real;
            const reply = await real(url, request), content = await reply.json();
            await held;
            return { ok: true, json: async () => content };
        };
    }""")
    submit(page, "first")
    expect(page.get_by_role("status")).to_have_text("Working…")
    answer(page, "second")
    page.wait_for_load_state("networkidle")
    page.evaluate("release(); new Promise(resolve => setTimeout(resolve, 200))")
    assert texts_of(page, ".text") == ["second"]
    page.get_by_label("Text").fill("third")
    expect(page.get_by_role("status")).to_contain_text("for the earlier one")


def test_each_problem_gets_its_sentence(page, visit, loaded):
    server = visit(loaded("tagger"), KEY, max_text_length=20)

    def assert_says(sentence, text="a", key=KEY):
        page.get_by_label("API key").fill(key)
        submit(page, text)
        expect(page.get_by_role("alert")).to_contain_text(sentence)
        expect(page.locator("#result")).to_be_empty()
        expect(page.get_by_role("status")).to_be_empty()

    page.get_by_label("API key").fill(f" {KEY} ")
    answer(page, "a")
    assert_says("The box “Text” is empty", text=" \n")
    assert_says("needs an API key", key="")
    for key in ("wrong", " wrong", "ключ", "a\x01b"):
        assert_says("does not accept this API key", key=key)
    assert_says("The input has a text of 21 characters", text="a" * 21)
    for status, sentence in ((502, "proxy or gateway replied with status 502"), (200, "not the")):
        page.route("**/predict", lambda route, _, n=status: route.fulfill(status=n, body="<h1>"))
        assert_says(sentence)
        page.unroute("**/predict")
    server.close()
    assert_says("The server cannot be reached")


def test_back_keeps_what_was_typed(page, visit, loaded):
    visit(loaded("reader"))
    typed = answer(page, "When?", TEXT)
    page.get_by_role("link", name="its API").click()
    expect(page.get_by_role("button", name="Authorize").first).to_be_visible()
    page.go_back()
    expect(page.get_by_label("Question")).to_have_value("When?")
    expect(page.get_by_label("Context")).to_have_value(TEXT)
    page.get_by_role("button", name="Run").press("Enter")
    expect(page.locator("#result pre")).to_have_text(
        json.dumps(typed, indent=2, ensure_ascii=False)
    )


def test_each_route_can_be_tried_from_the_docs_behind_a_proxy(page, visit, loaded):
    visit(loaded("regressor"), "sesame")

    def under_a_path(route):
        assert "/models/one/" in route.request.url
        route.continue_(url=route.request.url.replace("/models/one/", "/"))

    page.route("http://127.0.0.1:*/**", under_a_path)
    page.goto(f"{page.url}models/one/docs")
    page.get_by_role("button", name="Authorize").first.click()
    page.locator(".modal-ux input").fill("sesame")
    page.locator(".modal-ux button.authorize").click()
    page.locator(".modal-ux .btn-done").click()
    expect(page.locator(".opblock")).to_have_count(6)
    for route in page.locator(".opblock").all():
        route.locator(".opblock-summary-control").click()
        route.get_by_role("button", name="Execute").click()
        expect(route.locator(".live-responses-table tbody .response-col_status")).to_have_text(
            "200"
        )
