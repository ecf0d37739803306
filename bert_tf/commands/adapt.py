"""`adapt`: from raw text to a pre-trained model, through the pipeline's own steps."""

import dataclasses
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from bert_tf.base import files, logs
from bert_tf.base.errors import UserError
from bert_tf.base.guard import Ledger
from bert_tf.base.options import REQUIRED, Patterns, group, internal, option, workers_option
from bert_tf.checkpoints import source
from bert_tf.checkpoints.model_files import tokens_to_add
from bert_tf.checkpoints.plan import ModelPlan, plan_model
from bert_tf.commands import running, train
from bert_tf.families.config import SIZES, BertConfig
from bert_tf.families.family import ObjectiveName
from bert_tf.families.registry import bert_classes, best_family
from bert_tf.formats.sources import Rows, data_option
from bert_tf.inference.model import LoadedModel
from bert_tf.pretraining_data import from_texts, vocabulary
from bert_tf.pretraining_data.corpus import CorpusSummary, warn_of_forced_breaks, write_corpus
from bert_tf.pretraining_data.masking import LONGEST_SEQUENCE
from bert_tf.pretraining_data.raw_text import ReadOptions
from bert_tf.tasks.pretrain.objectives import Choice
from bert_tf.tasks.pretrain.options import PretrainOptions, RecipeOptions
from bert_tf.tasks.pretrain.training import (
    LEAST_TOKENS_TO_LEARN,
    PretrainTraining,
    record_length,
)
from bert_tf.tokenization.tokenizer_files import save_tokenizer
from bert_tf.training.options import EvaluationOptions, RunOptions

_log = logs.get_logger(__name__)


class _Budget(NamedTuple):
    """How often a run goes over its text, the bounds on its steps, and the text that it needs."""

    passes: int
    least_steps: int
    most_steps: int
    least_tokens: int


_FROM_SCRATCH = _Budget(10, 500, 100_000, LEAST_TOKENS_TO_LEARN)
_FROM_A_MODEL = _Budget(3, 50, 10_000, 2_000)
_EVALUATIONS = 5
_HELD_OUT_CHARACTERS = 100_000
_LARGE_CORPUS_CHARACTERS = 10_000_000
# Masks are drawn afresh in training, so records repeat only to pair their sentences otherwise.
_PAIRINGS = 3

FORMAT_VERSION = 1
_FOLDER, _RECORDS = "pretraining_data", "records.tfrecord"
# The options that the records follow from, beside the text itself.
_DECISIVE = (
    *ReadOptions.describe(),
    *("vocab_size", "max_seq_length", "do_lower_case", "strip_accents", "do_eval"),
    *("normalize_nfc", "add_tokens"),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class AdaptOptions(RunOptions):
    """The raw text to pre-train on, and for how long."""

    input_file: Patterns | Rows = data_option(
        "input_file", "Raw text: names, globs or folders, joined by commas.", default=REQUIRED
    )
    vocab_size: int | None = option(
        None,
        "The size of the vocabulary to learn for --bert_size. By default 30,000, but for tiny "
        "and mini 16,000, or 8,000 with under 10 million characters of text.",
        minimum=10,
    )
    max_seq_length: int | None = option(
        None,
        "The number of tokens in a record. By default 128, if the model takes so many.",
        minimum=5,
        maximum=LONGEST_SEQUENCE,
    )
    objective: ObjectiveName | None = option(
        None,
        "What the model learns, as in run_pretraining. By default mlm, unless it was pre-trained "
        "with rtd or plm. It also decides the default --model_type of a new model.",
    )
    nsp_weight: float | None = option(
        None,
        "The weight of the loss on next sentences or on their order. Above 0, it makes mlm+nsp the "
        "default objective.",
        minimum=0,
    )
    num_train_steps: int | None = option(
        None, "The step to train up to. By default it follows from the size of the text.", 1
    )
    do_eval: bool = option(True, "Hold some of the text out, and score the model on it.")
    num_workers: int | None = workers_option()
    reading: ReadOptions = group(ReadOptions)
    pretraining: RecipeOptions = group(RecipeOptions, recipe="fast")
    evaluation: EvaluationOptions = group(EvaluationOptions)
    do_train: bool = internal(True)

    def check(self) -> None:
        # Unlike the other commands, this one evaluates along the way by default.
        RunOptions.check(self.with_defaults(eval_every_steps=1 if self.do_eval else None))
        if self.eval_every_steps and not self.do_eval:
            raise UserError("--eval_every_steps needs held-out text. Leave out --do_eval=false.")
        if self.vocab_size and (self.model.init_checkpoint or self.model.vocab_file):
            raise UserError("--vocab_size is for a new vocabulary, but this model has its own.")


@dataclasses.dataclass(frozen=True)
class _Summary:
    """`pretraining_data/summary.json`. It is written last, so the records exist once it does."""

    made_from: dict[str, Any]
    from_scratch: bool
    sentence_pairs: bool
    records_a_pass: float
    objective: str | None = None
    model_type: str | None = None


def adapt(**options: Any) -> LoadedModel:
    """Goes on pre-training `init_checkpoint` on raw text, or pre-trains a new `bert_size` on it.

    The corpus and the records stay in `output_dir`, and the same call resumes the run.
    """
    checked = AdaptOptions.from_arguments(options)
    with logs.showing_progress(), train.stopping_as_python_does():
        return train.train_model(PretrainTraining(), _pretraining_options(checked))


def run_adaptation(options: AdaptOptions) -> dict[str, float]:
    """Adapts a model without loading the result, and returns its held-out scores."""
    with running.prepared(PretrainTraining().prepare, _pretraining_options(options)) as run:
        return running.execute(run)


def _pretraining_options(options: AdaptOptions) -> PretrainOptions:
    """Makes or finds the records, and returns the options of a run on them."""
    if options.devices.worker:
        raise UserError(
            "adapt runs on one machine. For the workers in TF_CONFIG, make the records with "
            "prepare_corpus and create_pretraining_data, and start run_pretraining on each."
        )
    summary, records = _prepare_records(options), options.folder / _FOLDER / _RECORDS
    steps = options.num_train_steps or _choose_steps(summary, options.train_batch_size)
    defaults: dict[str, Any] = {
        "recipe": options.pretraining.recipe,
        "num_train_steps": steps,
        "num_warmup_steps": steps // 10,
        "objective": summary.objective,
        "model_type": summary.model_type,
        "eval_every_steps": -(-steps // _EVALUATIONS) if options.do_eval else None,
        "log_steps": min(max(steps // 20, 1), PretrainOptions.log_steps),
        "dynamic_masking": True,
    }
    if not summary.sentence_pairs and summary.objective in (None, "mlm+nsp", "mlm+sop"):
        defaults["nsp_weight"] = 0.0
    return PretrainOptions.from_arguments(
        defaults | options.arguments(PretrainOptions),
        input_file=records,
        eval_file=files.with_ending(records, ".eval") if options.do_eval else None,
        do_train=True,
        do_eval=options.do_eval,
    )


def _choose_steps(summary: _Summary, batch_size: int) -> int:
    budget = _FROM_SCRATCH if summary.from_scratch else _FROM_A_MODEL
    steps_a_pass = summary.records_a_pass / batch_size
    steps = min(max(round(budget.passes * steps_a_pass), budget.least_steps), budget.most_steps)
    _log.info(
        "%s steps go over the text %.1f times. --num_train_steps sets another number.",
        f"{steps:,}",
        steps / steps_a_pass,
    )
    return steps


def _prepare_records(options: AdaptOptions) -> _Summary:
    """Makes the records in the run's folder. A run that has begun keeps those that it has."""
    folder = options.folder / _FOLDER
    summary_file = folder / "summary.json"
    with files.claimed(folder) as scratch:
        inputs, values = _find_inputs(options, scratch), options.values()
        made_from = {name: values[name] for name in _DECISIVE}
        made_from["add_tokens"] = tokens_to_add(options.model.add_tokens)
        made_from["input_file"] = _fingerprint(inputs)
        if source.earlier_run(options.folder):
            return _stored_summary(summary_file, made_from, options)
        ledger = Ledger(folder, folder.glob("[!.]*") if summary_file.exists() else ())
        ledger.check(folder.glob("[!.]*"))
        with ledger.watching():
            summary_file.unlink(missing_ok=True)
            summary = _make_records(options, inputs, made_from)
            files.write_json(summary_file, {"format_version": FORMAT_VERSION, **vars(summary)})
        return summary


def _find_inputs(options: AdaptOptions, scratch: Path) -> list[Path]:
    """Finds the text files. A folder of them may hold the run's own, which is left out."""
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


def _stored_summary(path: Path, made_from: dict[str, Any], options: AdaptOptions) -> _Summary:
    """Reads a begun run's summary, and refuses text or options that would give other records."""
    if not path.exists():
        raise UserError(f"{options.folder} holds another command's run. Give another --output_dir.")
    content = files.read_json(path)
    if content.pop("format_version", None) != FORMAT_VERSION:
        raise UserError(f"{path} is from a newer bert-tf. Upgrade to read it.")
    summary = _Summary(**content)
    for name in options.given & made_from.keys():
        if summary.made_from.get(name, False) != made_from[name]:
            other = "other text" if name == "input_file" else f"another --{name}"
            raise UserError(
                f"{options.folder} holds a run on {other}. Give another --output_dir; to build on "
                "that run, name it as --init_checkpoint."
            )
    _log.info("Using the records in %s.", path.parent)
    return summary


def _make_records(
    options: AdaptOptions, inputs: Sequence[Path], made_from: dict[str, Any]
) -> _Summary:
    """Writes the corpus, the vocabulary and the records."""
    folder, model = options.folder / _FOLDER, options.model
    if model.bert_size and not (model.init_checkpoint or model.model_type):
        objective = options.objective or ("mlm+nsp" if options.nsp_weight else "mlm")
        model = model.replace(model_type=best_family(objective))
    vocab_file, length = folder / "vocab.txt", options.max_seq_length or from_texts.USUAL_LENGTH
    learns_vocabulary = model.bert_size and not (model.init_checkpoint or model.vocab_file)
    if not learns_vocabulary:  # Whatever is wrong with the model is said before the text is read.
        plan = plan_model(model, options.folder)
        if plan.tokenizer is None:
            raise UserError("The model comes with no vocabulary. Give --vocab_file.")
        length = record_length(plan, options.max_seq_length)
        vocab_file = save_tokenizer(plan.tokenizer, folder)
    else:
        outline = BertConfig.from_size(str(model.bert_size), 1, str(model.model_type))
        plan = ModelPlan(outline, None, None)
    choice = Choice.settle(plan, options.arguments(), _usual_objective(plan))

    corpus, sentence_pairs = _make_corpus(options, inputs), bool(choice.pair_weight)
    if learns_vocabulary:
        _learn_vocabulary(options, corpus, vocab_file)
    # Up to a tenth of a small corpus is held out, so that its scores rest on enough tokens.
    share = min(_HELD_OUT_CHARACTERS / corpus.characters, 0.1) if options.do_eval else None
    pairings = _PAIRINGS if sentence_pairs else 1
    records = from_texts.records_of_corpus(
        corpus,
        folder / _RECORDS,
        vocab_file,
        length,
        held_out_share=share,
        sentence_pairs=sentence_pairs,
        dupe_factor=pairings,
        random_seed=options.random_seed,
        num_workers=options.num_workers,
        add_tokens=model.add_tokens,
    )
    _log.info("%r", records)

    from_scratch, tokens = not model.init_checkpoint, records.train.tokens
    least = (_FROM_SCRATCH if from_scratch else _FROM_A_MODEL).least_tokens
    if tokens < least and not options.num_train_steps:
        way_out = "adapt a model with --init_checkpoint" if from_scratch else "skip this step"
        raise UserError(
            f"--input_file has {tokens:,} tokens to train on, too few to learn from: it takes "
            f"about {least:,}. Add text, or {way_out}. With --num_train_steps it trains anyway."
        )
    a_pass = records.train.records / pairings
    return _Summary(made_from, from_scratch, sentence_pairs, a_pass, choice.name, model.model_type)


def _make_corpus(options: AdaptOptions, inputs: Sequence[Path]) -> CorpusSummary:
    """Writes the corpus. Text with too few documents is divided by paragraph, and then by line."""
    asked, path = options.reading.document_boundary, options.folder / _FOLDER / "corpus.txt"
    for boundary in (asked, "blank_line", "line") if asked == "auto" else (asked,):
        corpus = write_corpus(inputs, path, options.reading.replace(document_boundary=boundary))
        if corpus.documents >= from_texts.LEAST_DOCUMENTS:
            break
    _log.info("%r", corpus)
    warn_of_forced_breaks(corpus)
    if options.do_eval:
        from_texts.check_can_hold_out(corpus, "--input_file", "Add text")
    return corpus


def _usual_objective(plan: ModelPlan) -> str:
    """The objective that keeps a model's own head. A new model is to fill masks."""
    stated = plan.init.head_config() if plan.init else {}
    own = stated.get(source.OBJECTIVE, plan.config.family.objective)
    is_discriminator = plan.init and "BertForMaskedLM" not in bert_classes(stated)
    return own if own == "plm" or (own == "rtd" and is_discriminator) else "mlm"


def _learn_vocabulary(options: AdaptOptions, corpus: CorpusSummary, path: Path) -> None:
    # In a narrow model, predicting over a large vocabulary would be most of the work.
    is_narrow = SIZES[str(options.model.bert_size)][1] <= 256
    narrow_size = 16_000 if corpus.characters >= _LARGE_CORPUS_CHARACTERS else 8_000
    vocab_options = vocabulary.VocabOptions.from_arguments(
        options.model.arguments(vocabulary.VocabOptions),
        input_file=corpus.output_file,
        output_file=path,
        vocab_size=options.vocab_size or (narrow_size if is_narrow else 30_000),
        num_workers=options.num_workers,
    )
    _log.info("%r", vocabulary.train_vocab(vocab_options))
