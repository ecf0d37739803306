"""Runs the manual's commands as they are written, with a tiny model and a few steps."""

import json
import random
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

import bert_tf
from tests.support import INPUTS, ORACLE, ROOT

TINY = {
    "adapt": ["--num_train_steps=2", "--precision=float32", "--num_workers=1"],
    "prepare_corpus": [],
    "create_pretraining_data": ["--max_seq_length=64", "--num_workers=1"],
    "run_pretraining": ["--num_train_steps=2", "--num_warmup_steps=1", "--precision=float32"],
    "run_classifier": ["--precision=float32"],
    "run_seq2seq": ["--num_train_steps=1", "--precision=float32", "--eval_every_steps=0"],
    "distill": ["--num_train_steps=2", "--precision=float32"],
    "run_embedding": ["--num_train_steps=2", "--precision=float32"],
}
SENTENCES = ["Die Fähre fährt früh.", "Das Brot ist schön.", "Es regnet am 3. Mai.", "Wir warten."]


@pytest.fixture
def follow(capsys, monkeypatch, run, tmp_path, toy):
    monkeypatch.chdir(tmp_path)

    def follow_page(page, languages=("sh", "python"), containing=""):
        text, printed = (ROOT / page).read_text("utf-8"), []
        text = text.replace("$MODEL", str(toy("pretrained")))
        text = text.replace("sentence-transformers/all-MiniLM-L6-v2", str(toy("pretrained")))
        text = text.replace("=google/bert_uncased_L-2_H-128_A-2", f"={toy('pretrained')}")
        for language, block in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
            if language not in languages or containing not in block:
                continue
            if language == "python":
                exec(re.sub(r"google/bert_\S+A-2", str(toy("pretrained")), block), {})
                printed.append(capsys.readouterr().out)
                continue
            for line in block.replace("\\\n", "").splitlines():
                program, *arguments = shlex.split(line, comments=True) or [""]
                if program not in ("python", "bert-tf"):
                    assert re.fullmatch(r"|make|source|MODEL=\S+", program), line
                    continue
                assert program == "bert-tf" or (ROOT / arguments[0]).exists()
                command = Path(arguments[0]).stem
                run(command, {}, *arguments[1:], *TINY.get(command, []))
        return printed

    return follow_page


def write_texts(folder):
    rng, lines = random.Random(0), (ORACLE / "corpus.txt").read_text("utf-8").split("\n")
    folder.mkdir()
    for number in range(60):
        (folder / f"{number}.txt").write_text(" ".join(rng.sample(lines, 4)), "utf-8")


def test_the_readme(follow):
    """Its texts are a review on each line, which make no sentence pairs."""
    lines = (ORACLE / "corpus.txt").read_text("utf-8").split("\n")
    Path("my_texts").mkdir()
    Path("my_texts/reviews.txt").write_text("\n".join(filter(None, lines)), "utf-8")
    for name in ("reviews.csv", "new_reviews.csv"):
        Path(name).write_bytes((INPUTS / "reviews.csv").read_bytes())
    [printed] = follow("README.md", ["python"])
    *_, scores, label, explained = printed.splitlines()
    assert "eval_accuracy" in scores and label in ("good", "bad") and "bread" in explained
    follow("README.md", ["sh"], containing="bert-tf adapt")
    assert Path("classifier/predictions.csv").exists()


def test_the_readmes_separate_steps(follow):
    write_texts(Path("my_texts"))
    follow("README.md", ["sh"], containing="bert-tf prepare_corpus")
    assert Path("by_hand/model/model.safetensors").exists()


def test_training_from_python(follow):
    Path("reviews.csv").write_bytes((INPUTS / "reviews.csv").read_bytes())
    [printed] = follow("docs/python.md")
    assert printed.count("eval_accuracy") == 2 and Path("reviews/model.safetensors").exists()


def test_the_tutorial(follow):
    rng = random.Random(0)
    Path("texte").mkdir()
    for number in range(12):
        Path(f"texte/{number}.txt").write_text(" ".join(rng.choices(SENTENCES, k=9)), "cp1252")
    table = re.search(r"```text\n(.*?)```", (ROOT / "docs/tutorial.md").read_text("utf-8"), re.S)[1]
    header, *rows = table.splitlines()
    Path("tickets.csv").write_bytes("\r\n".join([header, *rows * 6]).encode("cp1252"))
    [printed] = follow("docs/tutorial.md")
    assert re.fullmatch(r"(Abrechnung|Technik) \d+%\n", printed)
    predictions = Path("predictions.jsonl").read_bytes().splitlines()
    assert [json.loads(line)["text"] for line in predictions[:1]] == [rows[0].split(";")[0]]
    assert re.search("Abrechnung|Technik", follow("docs/export.md", ["python"])[0])


def test_the_encoder_in_a_model_of_ones_own(follow):
    [printed] = follow("docs/using.md", ["python"], containing="model.fit")
    first, second = (float(epoch.split()[-1]) for epoch in printed.split("Epoch")[1:])
    assert second < first


def test_embeddings_and_search(follow, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    rows = [json.dumps({"_id": n, "text": text}) + "\n" for n, text in enumerate(SENTENCES)]
    for name in ("corpus.jsonl", "queries.jsonl"):
        Path(name).write_text("".join(rows))
    Path("qrels.tsv").write_text("1\t1\t1\n")
    pairs = (
        f"{first},{second}\n" for first, second in zip(SENTENCES, SENTENCES[::-1], strict=True)
    )
    Path("pairs.csv").write_text("query,positive\n" + "".join(pairs), "utf-8")
    [printed] = follow("docs/embeddings.md", ["python"], containing="model.search")
    assert "ferry" in printed and "bread" in printed
    follow("docs/embeddings.md", ["sh"], containing="bert-tf search")
    follow("docs/embeddings.md", ["sh"], containing="run_embedding")
    assert json.loads(Path("hits.jsonl").read_text("utf-8"))["hits"][0]["id"] == "1"
    assert Path("embedder/model/modules.json").exists()


def test_translation_and_summaries(follow):
    for name in ("train.en", "train.de"):
        Path(name).write_text("\n".join(SENTENCES), "utf-8")
    rows = [json.dumps({"abstract": text, "title": text[:8]}) + "\n" for text in SENTENCES]
    Path("papers.jsonl").write_text("".join(rows))
    assert len(follow("docs/generating.md")) == 1
    assert all(Path(name, "eval_signatures.txt").exists() for name in ("translator", "titles"))


def test_from_a_teacher_to_a_service(follow, monkeypatch, toy):
    answers = []

    def ask_once(server, sockets):
        with TestClient(server.config.app) as client:
            answers.extend(client.post("/predict", json=[{"text": "Fresh bread."}]).json())

    monkeypatch.setattr("uvicorn.Server.run", ask_once)
    monkeypatch.setitem(TINY, "serve", ["--port=0"])
    monkeypatch.setitem(TINY, "export", ["--max_score_loss=2"])  # The toy's score is noise.
    shutil.copytree(toy("regressor"), "reviews")
    for name in ("train.csv", "dev.csv"):
        rows = (f"{text},{n}\n" for n, text in enumerate(SENTENCES))
        Path(name).write_text("text,score\n" + "".join(rows), "utf-8")
    Path("texts.txt").write_text("\n".join(SENTENCES), "utf-8")
    follow("docs/deploying.md", ["sh"])
    assert answers[0]["score"] == bert_tf.load("student-onnx").classify("Fresh bread.").score


def test_the_example_script(capsys, monkeypatch, tmp_path):
    write_texts(tmp_path / "texts")
    arguments = [tmp_path / "texts", INPUTS / "reviews.csv", tmp_path / "run", "--steps=2"]
    monkeypatch.setattr("sys.argv", ["example", *map(str, arguments)])
    runpy.run_path(ROOT / "examples/text_to_classifier.py")
    assert re.search(
        r"masked_lm_accuracy.*\n.*eval_accuracy.*\nClassification", capsys.readouterr().out
    )
    assert bert_tf.load(tmp_path / "run/classifier").labels == ("bad", "good")
