"""Runs the manual's commands as they are written, with a tiny model and a few steps."""

import csv
import json
import random
import re
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient

import bert_tf
from bert_tf.cli.main import all_commands
from tests.support import INPUTS, ORACLE, ROOT, read_results

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
TWO_STEPS = ["--num_train_steps=2", "--precision=float32", "--eval_every_steps=0"]
TINY = {
    "adapt": [*TWO_STEPS, "--num_workers=1"],
    "create_pretraining_data": ["--max_seq_length=64", "--num_workers=1"],
    "run_pretraining": [*TWO_STEPS, "--num_warmup_steps=1"],
    "serve": ["--port=0"],
    "ask": ["--version_2_with_negative=false"],
} | dict.fromkeys(
    [
        "run_classifier",
        "run_tagging",
        "run_relations",
        "run_squad",
        "run_seq2seq",
        "run_embedding",
        "run_reranker",
        "distill",
    ],
    TWO_STEPS,
)
SENTENCES = ["Die Fähre fährt früh.", "Das Brot ist schön.", "Es regnet am 3. Mai.", "Wir warten."]


@pytest.fixture
def follow(capsys, monkeypatch, run, tmp_path, toy):
    monkeypatch.chdir(tmp_path)

    def follow_page(page, languages=("sh", "python"), containing=""):
        """Returns what each of its commands and Python blocks has printed."""
        text, printed = (ROOT / page).read_text("utf-8"), []
        encoders = r"\$MODEL|sentence-transformers/all-MiniLM-L6-v2|google/bert_\S+A-2"
        text = re.sub(encoders, str(toy("pretrained")), text)
        text = text.replace("distilbert/distilbert-base-cased-distilled-squad", str(toy("reader")))
        text = text.replace("cross-encoder/ms-marco-MiniLM-L6-v2", str(toy("regressor")))
        for language, block in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
            if language not in languages or containing not in block:
                continue
            if language == "python":
                exec(block, {})
                printed.append(capsys.readouterr().out)
                continue
            for line in block.replace("\\\n", "").splitlines():
                program, *arguments = shlex.split(line, comments=True) or [""]
                if program not in ("python", "bert-tf"):
                    assert re.fullmatch(r"|make|source|MODEL=\S+", program), line
                    continue
                assert program == "bert-tf" or (ROOT / arguments[0]).exists()
                command = Path(arguments[0]).stem
                printed.append(run(command, {}, *arguments[1:], *TINY.get(command, [])))
        return printed

    return follow_page


def sample_file(page):
    """The first block of text on a page, which shows the file that its commands read."""
    return re.search(r"```text\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)[1]


def read_column(path, name):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return [row[name] for row in csv.DictReader(file)]


def write_texts(folder):
    rng, lines = random.Random(0), (ORACLE / "corpus.txt").read_text("utf-8").split("\n")
    folder.mkdir()
    for number in range(60):
        (folder / f"{number}.txt").write_text(" ".join(rng.sample(lines, 4)), "utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.M)
            anchors = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
            assert anchor in anchors, f"{target}#{anchor}"


def test_its_commands_have_the_flags_that_it_gives_them():
    text = "".join(page.read_text("utf-8") for page in PAGES).replace("\\\n", "")
    lines = re.findall(r"^(?:\$ | *)bert-tf (\w+) (--.*)", text, re.M)
    assert len(lines) > 50
    for command, flags in lines:
        known = {*all_commands()[command].options.describe(), "flagfile"}
        known |= {"dask_client_address"} if "DaskRunner" in flags else set()  # It is Beam's.
        assert set(re.findall(r"(?<!\S)--(\w+)", flags)) <= known, command


def test_the_readme(follow):
    """Its texts are a review on each line, which make no sentence pairs."""
    lines = (ORACLE / "corpus.txt").read_text("utf-8").split("\n")
    Path("my_texts").mkdir()
    Path("my_texts/reviews.txt").write_text("\n".join(filter(None, lines)), "utf-8")
    for name in ("reviews.csv", "new_reviews.csv"):
        Path(name).write_bytes((INPUTS / "reviews.csv").read_bytes())
    [printed] = follow("README.md", ["python"])
    *_, scores, label, explained = printed.splitlines()
    expected = bert_tf.load("reviews").classify("Fresh bread, and on time.")
    assert "eval_accuracy" in scores and label == expected.label and "bread" in explained
    _, log = follow("README.md", ["sh"], containing="bert-tf adapt")
    assert "Warm start from adapted" in log
    texts = read_column("new_reviews.csv", "text")
    expected = [each.probabilities["good"] for each in bert_tf.load("classifier").classify(texts)]
    written = list(map(float, read_column("classifier/predictions.csv", "probability_good")))
    assert written == pytest.approx(expected, abs=1e-5)


def test_the_readmes_separate_steps(follow):
    write_texts(Path("my_texts"))
    follow("README.md", ["sh"], containing="bert-tf prepare_corpus")
    scores = read_results(Path("by_hand/eval_results.txt"))
    assert scores["global_step"] == 2
    assert scores["masked_lm_loss"] != scores["initial_masked_lm_loss"]


def test_training_from_python(follow):
    Path("reviews.csv").write_bytes((INPUTS / "reviews.csv").read_bytes())
    [printed] = follow("docs/python.md")
    assert printed.count("eval_accuracy") == 2 and Path("reviews/model.safetensors").exists()


def test_the_tutorial(follow):
    rng = random.Random(0)
    Path("texte").mkdir()
    for number in range(12):
        Path(f"texte/{number}.txt").write_text(" ".join(rng.choices(SENTENCES, k=9)), "cp1252")
    table = sample_file("docs/tutorial.md")
    header, *rows = table.splitlines()
    Path("tickets.csv").write_bytes("\r\n".join([header, *rows * 6]).encode("cp1252"))
    *_, printed, _, _ = follow("docs/tutorial.md")
    assert re.fullmatch(r"(Abrechnung|Technik) \d+%\n", printed)
    predictions = Path("predictions.jsonl").read_bytes().splitlines()
    assert [json.loads(line)["text"] for line in predictions[:1]] == [rows[0].split(";")[0]]
    assert re.search("Abrechnung|Technik", follow("docs/export.md", ["python"])[0])


def test_the_encoder_in_a_model_of_ones_own(follow):
    [printed] = follow("docs/using.md", ["python"], containing="model.fit")
    first, second = (float(epoch.split()[-1]) for epoch in printed.split("Epoch")[1:])
    assert second < first


def test_the_guide_to_classifying(follow):
    header, *rows = sample_file("docs/guides/classify.md").splitlines()
    numbered = (f"{number} {row}" for number in range(10) for row in rows)
    Path("reviews.csv").write_text("\n".join([header, *numbered]))
    log, printed, explained = follow("docs/guides/classify.md")
    assert "the text in column 0 (text)" in log and "Baselines on the same examples" in log
    assert re.fullmatch(r"((good|bad) [01]\.\d\d\n){2}", printed)
    assert re.search(r"\d +2 +6 +slow", explained)


def test_the_guide_to_tagging(follow):
    for name in ("eng.train", "eng.testa"):
        Path(name).write_text("\n".join([sample_file("docs/guides/tag.md")] * 4))
    log, _ = follow("docs/guides/tag.md")
    assert "5 tags: O, B-LOC, I-LOC, B-PER, I-PER" in log and "eval_f1 is" in log


def test_the_guide_to_relations(follow):
    header, *rows = sample_file("docs/guides/relate.md").splitlines()
    numbered = (f"{number} {row}" for number in range(10) for row in rows)
    Path("TRAIN_FILE.TXT").write_text("\n".join([header, *numbered]))
    log, _ = follow("docs/guides/relate.md")
    assert "'Other' means that two spans are not related" in log and "eval_macro_f1 is" in log


def test_the_guide_to_answering(follow):
    row = re.search(r'\{"question.*', (ROOT / "docs/guides/answer.md").read_text("utf-8"))[0]
    for name in ("train.jsonl", "dev.jsonl"):
        Path(name).write_text(row)
    printed, log = follow("docs/guides/answer.md")
    assert len(printed.splitlines()) == 2 and "eval_exact_match = " in log


def test_the_guide_to_searching(follow, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    Path("help.txt").write_text(sample_file("docs/guides/search.md"))
    pairs = (f"{text} {n}?,{n} {text}\n" for n in range(5) for text in SENTENCES)
    Path("pairs.csv").write_text("query,positive\n" + "".join(pairs), "utf-8")
    hits, printed, log = follow("docs/guides/search.md")
    assert len(re.findall(r"^0\.\d{4}  [1-4]  \w", hits, re.M)) == 2
    assert "ferry" in printed and "bread" in printed
    assert "initial_eval_ndcg_at_10 = " in log


def test_the_guide_to_asking(follow):
    Path("docs").mkdir()
    Path("docs/ferry.md").write_text(sample_file("docs/guides/ask.md"))
    summary, answer, printed = follow("docs/guides/ask.md")
    assert "1 documents added" in summary and printed.startswith("ferry.md ")
    assert re.search(r"^0\.\d{4}  .*  \(ferry.md, characters \d+ to \d+\)$", answer, re.M)
    Path("questions.jsonl").write_text('{"question": "Who?", "answer": "Bicycles"}')
    assert "recall = 1.0000" in follow("docs/indexing.md")[0]


def test_the_page_on_trust(follow):
    rows = (f"{n} {text},{'ab'[k % 2]}\n" for n in range(3) for k, text in enumerate(SENTENCES))
    Path("tickets.csv").write_text("text,label\n" + "".join(rows), "utf-8")
    follow("docs/trust.md", ["sh"], containing="bert-tf audit")
    assert Path("audit.csv").read_text("utf-8-sig").startswith("row,line,text,label,suggested")
    zero_shot, pipeline = follow("docs/trust.md", ["python"])
    assert re.fullmatch(r"(lost_card|refund)\n(billing|it)\n", zero_shot) and pipeline == "[1]\n"


def test_training_a_reranker(follow):
    pairs = (f"{text} {n}?,{n} {text}\n" for n in range(5) for text in SENTENCES)
    Path("pairs.csv").write_text("query,positive\n" + "".join(pairs), "utf-8")
    [log] = follow("docs/embeddings.md", ["sh"], containing="bert-tf run_reranker")
    assert "Mined 72 hard negatives" in log and "initial_eval_ndcg_at_10 = " in log


def test_scoring_a_search(follow, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    rows = [json.dumps({"_id": n, "text": text}) + "\n" for n, text in enumerate(SENTENCES)]
    for name in ("corpus.jsonl", "queries.jsonl"):
        Path(name).write_text("".join(rows))
    Path("qrels.tsv").write_text("1\t1\t1\n")
    follow("docs/embeddings.md", ["sh"], containing="bert-tf search")
    assert json.loads(Path("hits.jsonl").read_text("utf-8"))["hits"][0]["id"] == "1"


def test_the_guide_to_translating(follow):
    for name in ("train.en", "train.de", "val.en", "val.de"):
        Path(name).write_text("\n".join(SENTENCES), "utf-8")
    log, printed = follow("docs/guides/generate.md")
    assert "Learning a vocabulary" in log and "eval_bleu = " in log and printed.count("\n") == 1


def test_the_guide_to_adapting(follow):
    lines = (ORACLE / "corpus.txt").read_text("utf-8").split("\n")
    Path("reviews.txt").write_text("\n".join(filter(None, lines)), "utf-8")
    log, fillings = follow("docs/guides/pretrain.md")
    assert "each line is a document" in log and "initial_masked_lm_loss = " in log
    assert len(re.findall(r"^0\.\d{4}  \S+$", fillings, re.M)) == 3


def test_from_a_teacher_to_a_service(follow, monkeypatch, toy):
    answers = []

    def ask_once(server, sockets):
        with TestClient(server.config.app) as client:
            answers.extend(client.post("/predict", json=SENTENCES).json())

    monkeypatch.setattr("uvicorn.Server.run", ask_once)
    monkeypatch.setitem(TINY, "export", ["--max_score_loss=2"])  # The toy's score is noise.
    monkeypatch.setitem(TINY, "distill", [*TWO_STEPS, "--student_layers=1"])
    shutil.copytree(toy("regressor"), "reviews")
    for name in ("reviews.csv", "dev.csv"):
        rows = (f"{text},{n}\n" for n, text in enumerate(SENTENCES))
        Path(name).write_text("text,score\n" + "".join(rows), "utf-8")
    Path("texts.txt").write_text("\n".join(SENTENCES), "utf-8")
    follow("docs/guides/deploy.md", ["sh"])

    served = np.array([answer["score"] for answer in answers])
    student, teacher = (
        np.array([result.score for result in bert_tf.load(name).classify(SENTENCES)])
        for name in ("student", "reviews")
    )
    # The service runs the student, and its int8 rounding is small beside what distilling changed.
    assert 0 < abs(served - student).max() < abs(teacher - student).max() / 4


def test_the_example_script(capsys, monkeypatch, tmp_path):
    write_texts(tmp_path / "texts")
    arguments = [tmp_path / "texts", INPUTS / "reviews.csv", tmp_path / "run", "--steps=2"]
    monkeypatch.setattr("sys.argv", ["example", *map(str, arguments)])
    runpy.run_path(ROOT / "examples/text_to_classifier.py")
    assert re.search(
        r"masked_lm_accuracy.*\n.*eval_accuracy.*\nClassification", capsys.readouterr().out
    )
    assert bert_tf.load(tmp_path / "run/classifier").labels == ("bad", "good")
