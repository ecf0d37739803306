"""The `demo` command: the real commands in a row, on the docstrings of Python's own library."""

import ast
import collections
import contextlib
import csv
import dataclasses
import io
import json
import random
import shlex
import sysconfig
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import bert_tf
from bert_tf.base import files, guard
from bert_tf.base.errors import UserError
from bert_tf.base.options import Options, PathName, option, seed_option
from bert_tf.families.registry import best_family
from bert_tf.pretraining_data.corpus import SentenceSplitter

_PACKAGES = ("asyncio", "email", "http", "importlib", "logging", "unittest", "urllib", "xml")
_LABELLED = 5  # Sentences from each package.
_MASKED_TEXTS = (
    "Return True [MASK] the file is closed.",
    "Raise an [MASK] if the key is missing.",
    "Return the [MASK] of bytes written.",
    "This method should not [MASK] called directly.",
)
_SKIPPED_FOLDERS = {"site-packages", "dist-packages", "test", "tests", "idlelib", "lib2to3"}
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DemoOptions(Options):
    output_dir: PathName | None = guard.new_folder_option(
        None, "A new or empty folder for the demo's files. By default it is a temporary one."
    )
    num_train_steps: int = option(
        600, "The number of pre-training steps. Fine-tuning takes a sixth as many.", 1
    )
    random_seed: int = seed_option()


def run_demo(options: DemoOptions, run_command: Callable[[str, Sequence[str]], None]) -> None:
    """Runs the commands in this process, so that TensorFlow starts only once."""
    folder = files.named_path(options.output_dir or tempfile.mkdtemp(prefix="bert-tf-demo-"))
    if files.is_remote(folder):
        raise UserError("--output_dir: the demo needs a local folder.")
    held_out = _write_data(folder, options.random_seed)
    print(
        f"The text is Python's docstrings. The task: which of {len(_PACKAGES)} packages is a "
        f"sentence from?\nOnly {_LABELLED} sentences of each have a label."
    )
    print(f"\n$ cd {shlex.quote(str(folder))}")
    with contextlib.chdir(folder):
        for name, *arguments in map(str.split, _commands(options)):
            print(f"\n$ bert-tf {name} {' '.join(arguments)}", flush=True)
            run_command(name, arguments)
    _show_pretraining(folder / "pretrained")
    _show_classifiers(folder, held_out)
    print(f"\nThe files are in {folder}")


def _commands(options: DemoOptions) -> list[str]:
    steps, seed = options.num_train_steps, f"--random_seed={options.random_seed}"
    size = f"--model_type={best_family('mlm')} --bert_size=tiny"
    # The last step is scored, so that the held-out sentences pick no model. So few steps of
    # fine-tuning need a high rate, and so little text for pre-training a low one. Long records
    # show which words share a topic.
    classify = f"""run_classifier --train_file=train.csv --dev_file=dev.csv --eval_every_steps=0
        --num_train_steps={max(steps // 6, 1)} --learning_rate=3e-3 {seed}"""
    return [
        "prepare_corpus --input_file=docstrings.jsonl --output_file=corpus.txt",
        "train_vocab --input_file=corpus.txt --output_file=vocab.txt --vocab_size=8000",
        f"""create_pretraining_data --input_file=corpus.txt --output_file=records.tfrecord
        --vocab_file=vocab.txt --sentence_pairs=false --dupe_factor=1 --max_seq_length=512
        --max_predictions_per_seq=77 --eval_fraction=0.05 {seed}""",
        f"""run_pretraining --input_file=records.tfrecord --eval_file=records.tfrecord.eval
        --output_dir=pretrained {size} --recipe=fast --train_batch_size=4 --do_train --do_eval
        {seed} --num_train_steps={steps} --log_steps={max(steps // 6, 1)} --learning_rate=7e-4""",
        f"{classify} --test_file=dev.csv --init_checkpoint=pretrained --output_dir=classifier",
        f"{classify} {size} --vocab_file=vocab.txt --output_dir=from_scratch",
    ]


def _show_pretraining(run_folder: Path) -> None:
    scores = _read_scores(run_folder / "eval_results.txt")
    all_fillings = bert_tf.load(run_folder).fill_mask(list(_MASKED_TEXTS), top_k=3)
    print(
        f"\nThe pre-trained model fills {scores['masked_lm_accuracy']:.1%} of the held-out masks "
        f"rightly (the most frequent token: {scores['frequency_accuracy']:.1%}).\n"
    )
    for text, fillings in zip(_MASKED_TEXTS, all_fillings, strict=True):
        print(f"{text:50}{', '.join(f'{each.token} {each.score:.0%}' for each in fillings)}")


def _show_classifiers(folder: Path, held_out: Sequence[tuple[str, str]]) -> None:
    print(flush=True)
    shown = held_out[:6]
    results = bert_tf.load(folder / "classifier").classify([sentence for sentence, _ in shown])
    print(f"\n{'predicted':16}{'truth':11}sentence")
    for (sentence, label), result in zip(shown, results, strict=True):
        print(f"{f'{result.label} {result.score:.0%}':16}{label:11}{sentence[:70]}")

    baselines = _read_scores(folder / "classifier/baselines.txt")
    accuracies = {
        "with pre-training": _read_scores(folder / "classifier/eval_results.txt")["eval_accuracy"],
        "without it": _read_scores(folder / "from_scratch/eval_results.txt")["eval_accuracy"],
        "TF-IDF": baselines["tfidf_accuracy"],
        "the majority class": baselines["majority_accuracy"],
    }
    print(f"\nThe accuracy on {len(held_out)} held-out sentences:\n")
    for name, accuracy in accuracies.items():
        print(f"{name:20}{accuracy:.1%}")


def _read_scores(path: Path) -> dict[str, float]:
    lines = path.read_text().splitlines()
    return {name: float(score) for name, score in (line.split(" = ") for line in lines)}


def _write_data(folder: Path, seed: int) -> list[tuple[str, str]]:
    """Writes `docstrings.jsonl`, `train.csv` and `dev.csv`. Returns the held-out examples.

    A module is a document. A fifth of the docstrings of `_PACKAGES` is held out, also from those.
    The `seed` picks the sentences that get a label.
    """
    found = list(_docstrings(Path(sysconfig.get_path("stdlib"))))
    lots = random.Random(0).sample(range(len(found)), len(found))
    splitter = SentenceSplitter("en")
    modules: dict[Path, list[str]] = collections.defaultdict(list)
    train: dict[str, str] = {}
    held_out: dict[str, str] = {}
    for lot, (package, module, paragraphs) in zip(lots, found, strict=True):
        side = held_out if package in _PACKAGES and lot % 5 == 0 else train
        if side is train:
            modules[module] += paragraphs
        for paragraph in paragraphs if package in _PACKAGES else ():
            for sentence in splitter.feed(paragraph + "\n"):
                if 5 <= len(sentence.split()) <= 40:
                    side[sentence] = package
    unseen = [example for example in held_out.items() if example[0] not in train]
    if not unseen:
        raise UserError("This Python comes without the source of its standard library.")

    random.Random(0).shuffle(unseen)
    pool = random.Random(seed).sample(list(train), len(train))
    labelled = [
        (sentence, package)
        for package in _PACKAGES
        for sentence in [each for each in pool if train[each] == package][:_LABELLED]
    ]
    corpus = (json.dumps({"text": "\n".join(text)}) + "\n" for text in modules.values())
    files.write_text(folder / "docstrings.jsonl", "".join(corpus))
    for name, rows in (("train.csv", labelled), ("dev.csv", unseen)):
        table = io.StringIO()
        csv.writer(table).writerows([("text", "label"), *rows])
        files.write_text(folder / name, table.getvalue())
    return unseen


def _docstrings(library: Path) -> Iterator[tuple[str, Path, list[str]]]:
    """Yields each docstring's top-level package, its module, and its paragraphs of prose."""
    tops = [path for path in sorted(library.iterdir()) if path.name not in _SKIPPED_FOLDERS]
    for top in tops:
        for path in [top] if top.suffix == ".py" else sorted(top.rglob("*.py")):
            if _SKIPPED_FOLDERS & set(path.relative_to(library).parts):
                continue
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(path.read_bytes())
            for node in ast.walk(tree):
                text = ast.get_docstring(node) if isinstance(node, _DOCUMENTED) else None
                paragraphs = [" ".join(part.split()) for part in (text or "").split("\n\n")]
                if prose := [part for part in paragraphs if _is_prose(part)]:
                    yield top.stem, path, prose


def _is_prose(paragraph: str) -> bool:
    return paragraph.isascii() and paragraph.endswith(".") and ">>>" not in paragraph
