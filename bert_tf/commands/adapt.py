"""`bert_tf.adapt`: raw text to a pre-trained model, through the pipeline's own steps."""

import dataclasses
import hashlib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from bert_tf.base import files
from bert_tf.base.errors import UserError
from bert_tf.base.guard import Ledger
from bert_tf.base.logs import get_logger
from bert_tf.base.options import REQUIRED, Patterns, internal, option, workers_option
from bert_tf.checkpoints import source
from bert_tf.checkpoints.model_files import tokens_to_add
from bert_tf.checkpoints.plan import plan_model
from bert_tf.commands import running, train
from bert_tf.commands.signatures import takes
from bert_tf.families.config import SIZES
from bert_tf.formats.sources import Rows, data_option
from bert_tf.inference.model import LoadedModel
from bert_tf.objectives.next_sentence import has_next_sentence
from bert_tf.pretraining_data import from_texts, vocabulary
from bert_tf.pretraining_data.corpus import (
    CorpusSummary,
    warn_of_forced_breaks,
    write_corpus,
)
from bert_tf.pretraining_data.making import make_records
from bert_tf.pretraining_data.masking import LONGEST_SEQUENCE
from bert_tf.pretraining_data.options import RecordOptions
from bert_tf.pretraining_data.raw_text import ReadOptions
from bert_tf.pretraining_data.vocabulary import VocabOptions
from bert_tf.tasks.pretrain.options import PretrainOptions, RecipeOptions
from bert_tf.tasks.pretrain.training import LEAST_TOKENS_TO_LEARN, PretrainTraining
from bert_tf.tokenization.tokenizer_files import save_tokenizer
from bert_tf.training.options import RunOptions

_log = get_logger(__name__)

_EVALUATIONS = 5


@dataclasses.dataclass(frozen=True)
class _Budget:
    """How often a run goes over its text, and the bounds on the steps that this gives."""

    passes: int
    least_steps: int
    most_steps: int


_FROM_SCRATCH = _Budget(passes=10, least_steps=500, most_steps=100_000)
_FROM_A_MODEL = _Budget(passes=3, least_steps=50, most_steps=10_000)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextOptions(ReadOptions, RunOptions):
    input_file: Patterns | Rows = data_option(
        "input_file", "Raw text: names, globs or folders, joined by commas.", default=REQUIRED
    )
    vocab_size: int | None = option(
        None,
        "The size of the vocabulary to learn for --bert_size. By default 8,000 for tiny and mini, "
        "and otherwise 30,000.",
        minimum=10,
    )
    max_seq_length: int | None = option(
        None,
        "The number of tokens in a record. By default 128, if the model takes so many.",
        minimum=5,
        maximum=LONGEST_SEQUENCE,
    )
    nsp_weight: float | None = option(
        None,
        "The weight of the next-sentence loss. By default 1, or 0 if the texts are too short for "
        "sentence pairs.",
        minimum=0,
    )
    do_eval: bool = option(True, "Hold some of the text out, and score the model on it.")
    num_workers: int | None = workers_option()
    do_train: bool = internal(True)

    def check(self) -> None:
        # Unlike the other commands, this one evaluates along the way by default.
        RunOptions.check(self.with_defaults(eval_every_steps=1 if self.do_eval else None))
        ReadOptions.check(self)
        if self.eval_every_steps and not self.do_eval:
            raise UserError("--eval_every_steps needs held-out text. Leave out --do_eval=false.")
        if self.vocab_size and (self.init_checkpoint or self.vocab_file):
            raise UserError("--vocab_size is for a new vocabulary, but this model has its own.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class AdaptOptions(TextOptions, RecipeOptions):
    recipe: Literal["fast", "original"] = option(
        "fast", "The defaults for the start, the learning rate, dropout and masking."
    )
    num_train_steps: int | None = option(
        None, "The step to train up to. By default it follows from the size of the text.", 1
    )


@takes(AdaptOptions)
def adapt(options: AdaptOptions) -> LoadedModel:
    """Goes on pre-training `init_checkpoint` on raw text, or pre-trains a new `bert_size` on it.

    The corpus and the records stay in `output_dir`, and the same call resumes the run.
    """
    with train.stopping_as_python_does():
        return train.train_model(PretrainTraining(), _pretraining_options(options))


def run_adaptation(options: AdaptOptions) -> dict[str, float]:
    """The same without loading the model. Returns its held-out scores."""
    with running.prepared(PretrainTraining().prepare, _pretraining_options(options)) as run:
        return running.execute(run)


def _pretraining_options(options: AdaptOptions) -> PretrainOptions:
    if options.worker:
        raise UserError(
            "adapt runs on one machine. For the workers in TF_CONFIG, make the records with "
            "prepare_corpus and create_pretraining_data, and start run_pretraining on each."
        )
    text = prepare(options, insist=options.num_train_steps is not None)
    steps = options.num_train_steps or _choose_steps(text, options.train_batch_size)
    if options.recipe == "original":
        options = options.with_defaults(num_warmup_steps=steps // 10)
        options = options.replace(given=options.given | {"num_warmup_steps"})
    passed_on = options.given & PretrainOptions.describe().keys()
    return PretrainOptions.from_arguments(
        {
            "recipe": options.recipe,
            "num_train_steps": steps,
            "nsp_weight": 1.0 if text.sentence_pairs else 0.0,
            "eval_every_steps": -(-steps // _EVALUATIONS) if options.do_eval else None,
            "log_steps": min(max(steps // 20, 1), PretrainOptions.log_steps),
            "dynamic_masking": True,
            **{name: getattr(options, name) for name in passed_on},
            "input_file": records_file(options.folder),
            "eval_file": held_out_file(options.folder) if options.do_eval else None,
            "do_train": True,
            "do_eval": options.do_eval,
        }
    )


@dataclasses.dataclass(frozen=True)
class TextRecords:
    """`pretraining_data/summary.json`. It is written last, so the files exist once it does."""

    made_from: dict[str, Any]
    from_scratch: bool
    sentence_pairs: bool
    records_a_pass: float


def _choose_steps(text: TextRecords, batch_size: int) -> int:
    budget = _FROM_SCRATCH if text.from_scratch else _FROM_A_MODEL
    steps_a_pass = text.records_a_pass / batch_size
    steps = min(max(round(budget.passes * steps_a_pass), budget.least_steps), budget.most_steps)
    _log.info(
        "%s steps go over the text %.1f times. --num_train_steps sets another number.",
        f"{steps:,}",
        steps / steps_a_pass,
    )
    return steps


FORMAT_VERSION = 1
_FOLDER = "pretraining_data"
_LEAST_TOKENS_TO_ADAPT = 2_000
_HELD_OUT_CHARACTERS = 100_000
_SENTENCES_FOR_PAIRS = 5
# Masks are drawn afresh in training, so records repeat only to pair their sentences otherwise.
_PAIRINGS = 3
# The options that the files follow from, beside the text itself.
_DECISIVE = (
    *ReadOptions.describe(),
    *("vocab_size", "max_seq_length", "do_lower_case", "strip_accents", "do_eval"),
    *("normalize_nfc", "add_tokens"),
)


def records_file(output_dir: Path) -> Path:
    return output_dir / _FOLDER / "records.tfrecord"


def held_out_file(output_dir: Path) -> Path:
    return files.with_ending(records_file(output_dir), ".eval")


def prepare(options: TextOptions, insist: bool) -> TextRecords:
    """A run that has begun keeps its files. With `insist`, too little text is not refused."""
    summary_file = options.folder / _FOLDER / "summary.json"
    with files.claimed(summary_file.parent) as scratch:
        inputs = _find_inputs(options, scratch)
        made_from = {name: getattr(options, name) for name in _DECISIVE}
        made_from["add_tokens"] = tokens_to_add(options.add_tokens)
        made_from["input_file"] = _fingerprint(inputs)
        if source.earlier_run(options.folder):
            return _of_the_earlier_run(summary_file, made_from, options)
        folder = summary_file.parent
        ledger = Ledger(folder, folder.glob("[!.]*") if summary_file.exists() else ())
        ledger.check(folder.glob("[!.]*"))
        with ledger.watching():
            summary_file.unlink(missing_ok=True)
            made = _make(options, inputs, made_from, insist)
            content = {"format_version": FORMAT_VERSION, **dataclasses.asdict(made)}
            files.write_json(summary_file, content)
        return made


def _find_inputs(options: TextOptions, scratch: Path) -> list[Path]:
    """A folder of texts may hold the run's own, whose files are no part of the text."""
    if isinstance(options.input_file, Rows):
        return [from_texts.write_documents(options.input_file, scratch)]
    inputs, folder = files.match_all(options.input_file, "input_file"), options.folder.resolve()
    outside = [path for path in inputs if folder not in path.resolve().parents]
    if not outside or (outside != inputs and not (folder / _FOLDER).exists()):
        raise UserError("--input_file names files in --output_dir. Give the run a new folder.")
    return outside


def _fingerprint(paths: Sequence[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(2**20):
                digest.update(block)
    return digest.hexdigest()[:16]


def _of_the_earlier_run(path: Path, made_from: dict[str, Any], options: TextOptions) -> TextRecords:
    if not path.exists():
        raise UserError(f"{options.folder} holds another command's run. Give another --output_dir.")
    content = files.read_json(path)
    if content.pop("format_version", None) != FORMAT_VERSION:
        raise UserError(f"{path} is from a newer bert-tf. Upgrade to read it.")
    made = TextRecords(**content)
    for name in options.given & made_from.keys():
        if made.made_from.get(name, False) != made_from[name]:
            other = "other text" if name == "input_file" else f"another --{name}"
            raise UserError(
                f"{options.folder} holds a run on {other}. Give another --output_dir; to build on "
                "that run, name it as --init_checkpoint."
            )
    _log.info("Using the records in %s.", path.parent)
    return made


def _make(
    options: TextOptions, inputs: Sequence[Path], made_from: dict[str, Any], insist: bool
) -> TextRecords:
    folder = options.folder / _FOLDER
    vocab_file, length = folder / "vocab.txt", RecordOptions.max_seq_length
    learns_vocabulary = options.bert_size and not (options.init_checkpoint or options.vocab_file)
    if not learns_vocabulary:  # Whatever is wrong with the model is said before the text is read.
        plan = plan_model(options, options.folder)
        if plan.tokenizer is None:
            raise UserError("The model comes with no vocabulary. Give --vocab_file.")
        length = min(length, plan.config.usable_positions)
        plan.check_length(options.max_seq_length or length, "--max_seq_length")
        vocab_file = save_tokenizer(plan.tokenizer, folder)
        if not has_next_sentence(plan.config, plan.tokenizer):
            if options.nsp_weight:
                raise UserError("This model has no next-sentence task. Leave out --nsp_weight.")
            options = options.replace(nsp_weight=0.0)
    length = options.max_seq_length or length

    corpus = _write_corpus(options, inputs, folder / "corpus.txt")
    sentence_pairs = _has_pairs(corpus) if options.nsp_weight is None else bool(options.nsp_weight)
    if learns_vocabulary:
        _learn_vocabulary(options, corpus, vocab_file)
    pairings = _PAIRINGS if sentence_pairs else 1
    record_options = {
        "input_file": corpus.output_file,
        "output_file": records_file(options.folder),
        "vocab_file": vocab_file,
        "max_seq_length": length,
        "max_predictions_per_seq": math.ceil(length * RecordOptions.masked_lm_prob),
        "sentence_pairs": sentence_pairs,
        "dupe_factor": pairings,
        "eval_fraction": _held_out_share(corpus) if options.do_eval else None,
        "random_seed": options.random_seed,
        "num_workers": options.num_workers,
        "add_tokens": options.add_tokens,
    }
    records = make_records(RecordOptions.from_arguments(record_options))
    _log.info("%r", records)
    from_scratch = not options.init_checkpoint
    if not insist:
        _check_enough(records.train.tokens, from_scratch)
    return TextRecords(made_from, from_scratch, sentence_pairs, records.train.records / pairings)


def _write_corpus(options: TextOptions, inputs: Sequence[Path], path: Path) -> CorpusSummary:
    """Text with too few documents to hold any out is divided further: by paragraph, then line."""
    finer = ("blank_line", "line") if options.document_boundary == "auto" else ()
    for boundary in (options.document_boundary, *finer):
        reading = options.replace(document_boundary=boundary)
        corpus = write_corpus(inputs, path, reading)
        if corpus.documents >= from_texts.LEAST_DOCUMENTS:
            break
    _log.info("%r", corpus)
    warn_of_forced_breaks(corpus)
    if options.do_eval and corpus.documents < from_texts.LEAST_DOCUMENTS:
        raise UserError(
            f"--input_file has {corpus.documents} distinct text(s), too few to hold any out: it "
            f"takes {from_texts.LEAST_DOCUMENTS}. Add text, or give --do_eval=false."
        )
    return corpus


def _has_pairs(corpus: CorpusSummary) -> bool:
    """A document's last sentence has no next one, so short documents make mostly random pairs."""
    if (
        corpus.documents > 1
        and corpus.sentences >= _SENTENCES_FOR_PAIRS * corpus.documents
        and 2 * corpus.one_sentence_documents <= corpus.documents
    ):
        return True
    _log.info("Too short or too few texts for sentence pairs: the masked LM trains alone.")
    return False


def _held_out_share(corpus: CorpusSummary) -> float:
    """Up to a tenth of a small corpus, so that its scores rest on enough tokens."""
    share = min(_HELD_OUT_CHARACTERS / corpus.characters, 0.1)
    return max(share, from_texts.held_out_share(corpus.documents))


def _learn_vocabulary(options: TextOptions, corpus: CorpusSummary, path: Path) -> None:
    # In a narrow model, predicting over a large vocabulary would be most of the work.
    is_narrow = SIZES[str(options.bert_size)][1] <= 256
    vocab_options = {
        "input_file": corpus.output_file,
        "output_file": path,
        "vocab_size": options.vocab_size or (8_000 if is_narrow else 30_000),
        "do_lower_case": options.do_lower_case,
        "strip_accents": options.strip_accents,
        "normalize_nfc": options.normalize_nfc,
        "num_workers": options.num_workers,
    }
    _log.info("%r", vocabulary.train_vocab(VocabOptions.from_arguments(vocab_options)))


def _check_enough(tokens: int, from_scratch: bool) -> None:
    least = LEAST_TOKENS_TO_LEARN if from_scratch else _LEAST_TOKENS_TO_ADAPT
    if tokens < least:
        way_out = "adapt a model with --init_checkpoint" if from_scratch else "skip this step"
        raise UserError(
            f"--input_file has {tokens:,} tokens to train on, too few to learn from: it takes "
            f"about {least:,}. Add text, or {way_out}. With --num_train_steps it trains anyway."
        )
