"""Text generation: an encoder reads a source, and a decoder writes its target."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.base.options import Options, option
from bert_tf.batching.packing import DECODER_KEYS, Arrays, Shapes
from bert_tf.batching.sequences import Sequences, count_work
from bert_tf.batching.windows import LengthRule, make_windows
from bert_tf.checkpoints import names, source
from bert_tf.checkpoints.generation_config import NO_END, GenerationConfig
from bert_tf.formats.parallel import SourceTargets
from bert_tf.objectives.objective import Tensors
from bert_tf.objectives.supervised import SmoothedCrossEntropy
from bert_tf.reports.results import Encoded, Predictions, Result
from bert_tf.runtime.runner import Runner, batches_by_length, map_batches
from bert_tf.tasks.generate.encoding import Pairs, pack_pairs
from bert_tf.tasks.task import Tally, Task, as_text
from bert_tf.tokenization import spacing
from bert_tf.tokenization.spacing import Detokenizer
from bert_tf.tokenization.unknown_words import warn_if_often_unknown
from bert_tf.tokenization.wordpiece import Tokenizer

if TYPE_CHECKING:
    import tensorflow as tf

    from bert_tf.layers.base import BertModel, Mode

_log = get_logger(__name__)

_DEFAULT_TARGET_LENGTH = 128
_MOST_BEAMS = 256
_SOURCE_KEYS = ("input_ids", "input_mask")
# A step of a search has only one token for each beam, so it takes more sources to fill it.
_SEARCH_GAIN = 8
_TOKENS_A_BEAM = 32


@dataclasses.dataclass(frozen=True, repr=False)
class Generation(Result):
    """A generated `text`, with its log-probability over length ** `length_penalty` as `score`.

    `truncated` says that the source was too long to read whole, and `reached_max_length` that the
    text was cut off before its end.
    """

    text: str
    score: float
    truncated: bool
    reached_max_length: bool


@dataclasses.dataclass(frozen=True, kw_only=True)
class GenerationOptions(Options):
    """How beam search finds an output. A trained model keeps these as its defaults."""

    max_target_length: int | None = option(
        None, "The most tokens to generate, with the end token. By default it fits the targets.", 2
    )
    num_beams: int | None = option(
        None, "The number of beams. 1 is greedy search. By default 4.", 1, _MOST_BEAMS
    )
    length_penalty: float | None = option(
        None, "Higher values favour longer generated outputs. By default 1.", -10, 10
    )
    no_repeat_ngram_size: int | None = option(
        None, "Let no n-gram of this size occur twice in a generated output. 0 allows all.", 0, 512
    )


@dataclasses.dataclass(frozen=True, eq=False)
class GenerateTask(Task):
    """Learns each target token from those before it, and predicts by beam search."""

    method, title = "generate", "text generation"
    head, unused_weights = names.GENERATOR, (names.POOLER,)
    text_fields, default_long_text = ("source",), "truncate"
    json_types = Generation.__annotations__
    objectives = (SmoothedCrossEntropy(targets_key="labels", weights_key="label_weights"),)

    def __post_init__(self) -> None:
        if not self.config.decoder_layers:
            raise UserError("The model has a decoder's weights, but its config has no decoder.")
        if not self.tokenizer.is_wordpiece:
            raise UserError("Only a model with a WordPiece vocabulary can generate.")
        if self.length_rule.slides:
            raise UserError("A model that generates reads no windows. Leave out --long_text.")

    @property
    def target_tokenizer(self) -> Tokenizer:
        return _for_targets(self.tokenizer)[0]

    @property
    def detokenizer(self) -> Detokenizer:
        return _for_targets(self.tokenizer)[1]

    @property
    def rules(self) -> GenerationConfig:
        """The settings of the search, with defaults for those that the model does not state."""
        vocabulary, positions = self.tokenizer.vocabulary, self.config.usable_positions
        rules = GenerationConfig(vocabulary.cls_id, vocabulary.sep_id, _DEFAULT_TARGET_LENGTH)
        rules = rules._replace(**{n: self.settings[n] for n in rules._fields if n in self.settings})
        if max(rules.start_id, rules.end_id) >= self.config.vocab_size:
            raise UserError("The model's decoder_start_token_id or eos_token_id is no token's.")
        return rules._replace(
            max_target_length=min(rules.max_target_length, positions),
            length_penalty=float(rules.length_penalty),
            repetition_penalty=float(rules.repetition_penalty),
        )

    @property
    def target_end_id(self) -> int:
        """The token that closes a target. A model that states none never stops by itself."""
        end_id = self.rules.end_id
        return self.tokenizer.vocabulary.sep_id if end_id == NO_END else int(end_id)

    # From examples to results.

    def encode(self, examples: Sequence[SourceTargets], title: str | None = None) -> Encoded:
        """Encodes the sources. The `details` say which of them were truncated."""
        texts, length = [example.source for example in examples], self.max_seq_length
        title, flag = f"{title}, sources" if title else "", f"--max_seq_length={length}"
        sources, cut = _encode(texts, self.tokenizer, length, self.length_rule, title, flag)
        return Encoded(examples, sources, cut)

    def with_targets(
        self, encoded: Encoded, limit: int | None = None, title: str | None = None
    ) -> Pairs:
        """Encodes the targets too. Without a `limit`, they are cut where the positions end."""
        positions = self.config.usable_positions
        limit = min(limit or positions, positions)
        texts = [target for example in encoded.examples for target in example.targets]
        title, flag = f"{title}, targets" if title else "", f"--max_target_length={limit}"
        rule = LengthRule("truncate")
        targets, _ = _encode(texts, self.target_tokenizer, limit + 1, rule, title, flag)
        targets.token_ids[targets.starts[:-1]] = self.rules.start_id
        targets.token_ids[targets.starts[1:] - 1] = self.target_end_id
        counts = [len(example.targets) for example in encoded.examples]
        example_index = np.repeat(np.arange(len(counts)), counts)
        return Pairs(encoded.sequences, dataclasses.replace(targets, example_index=example_index))

    def build_model(self, dtype: str, skip_init: bool = False) -> "BertModel":
        from bert_tf.layers.models import BertSeq2Seq

        return BertSeq2Seq(self.config, dtype=dtype, skip_init=skip_init)

    def pack(self, examples: Arrays, shapes: Shapes) -> Arrays:
        return pack_pairs(examples, shapes)

    def forward(self, model: Any, batch: Tensors, mode: "Mode") -> dict[str, "tf.Tensor"]:
        """Returns `logits` [target tokens, vocabulary], each given the target's earlier tokens."""
        from bert_tf.layers.encoder import model_inputs

        inputs = model_inputs(batch, *DECODER_KEYS)
        return {"logits": model(inputs, batch["label_positions"], mode=mode)}

    def outputs(self, model: Any, batch: Tensors, mode: "Mode") -> dict[str, "tf.Tensor"]:
        """Returns the losses for a batch with targets, or the search's result for one without."""
        from bert_tf.layers.beam_search import search

        if "labels" in batch:
            return {"loss": super().outputs(model, batch, mode)["loss"]}
        rules = GenerationConfig(*(batch[name] for name in GenerationConfig._fields))
        return search(model, {key: batch[key] for key in _SOURCE_KEYS}, rules)

    def decode(self, example: SourceTargets, details: bool, outputs: list[Arrays]) -> Generation:
        [found] = outputs
        text = self.detokenizer.text(found["output_ids"].astype(int).tolist())
        return Generation(text, float(found["score"]), details, bool(found["reached_max_length"]))

    def predict(
        self,
        runner: Runner,
        encoded: Encoded,
        batch_size: int | None = None,
        title: str | None = None,
    ) -> Predictions:
        """Searches for each source's output. The `outputs` are the losses of any targets."""
        found = self.search(runner, encoded.sequences, batch_size, title)
        results = list(map(self.decode, encoded.examples, encoded.details, ([f] for f in found)))
        if not any(example.targets for example in encoded.examples):
            return Predictions(results, [])
        pairs = self.with_targets(encoded)
        source_lengths = np.diff(pairs.sources.starts)[pairs.targets.example_index]
        batches = batches_by_length(source_lengths + np.diff(pairs.targets.starts), batch_size)
        return Predictions(results, [runner.run_padded(pairs.take(each)) for each in batches])

    def search(
        self,
        runner: Runner,
        sources: Sequences,
        batch_size: int | None = None,
        title: str | None = None,
    ) -> list[Arrays]:
        """Runs the beam search for each source, in batches of similar lengths."""
        rules = self.rules
        count_work(len(sources) * rules.num_beams * rules.max_target_length)
        scalars = {
            name: np.array(value, np.float32 if isinstance(value, float) else np.int32)
            for name, value in rules._asdict().items()
        }
        costs = (np.diff(sources.starts) + _TOKENS_A_BEAM * rules.num_beams // 4) / _SEARCH_GAIN

        def run_batch(chosen: np.ndarray) -> list[Arrays]:
            padded = sources.take(chosen)
            outputs = runner.run_packed({key: padded[key] for key in _SOURCE_KEYS} | scalars)
            return [{name: rows[n] for name, rows in outputs.items()} for n in range(len(chosen))]

        return map_batches(batches_by_length(costs, batch_size), run_batch, title)

    # Inputs from users, and results for them.

    @property
    def text_columns(self) -> Sequence[str]:
        return list(self.settings.get("text_columns") or [""])

    def example_of(self, given: Any, name: str) -> SourceTargets:
        return SourceTargets(as_text(given, name))

    def count_problems(self, encoded: Encoded, results: Sequence[Generation]) -> Mapping[Any, int]:
        return {"cut": sum(result.reached_max_length for result in results)}

    def warn(self, tally: Tally) -> None:
        if tally["cut"]:
            _log.warning("%s", self.cut_off_warning(tally["cut"], tally["examples"]))

    def cut_off_warning(self, count: int, total: int) -> str:
        return (
            f"{count} of {total} output(s) were cut off at {self.rules.max_target_length} tokens. "
            "Raise --max_target_length (`max_length` in `generate`) or, if they repeat themselves, "
            "give --no_repeat_ngram_size."
        )

    # The stored model.

    def head_config(self) -> dict[str, Any]:
        rules = self.rules
        return {
            **super().head_config(),
            "architectures": [self.architecture],
            "decoder_start_token_id": rules.start_id,
            "eos_token_id": None if rules.end_id == NO_END else rules.end_id,
            source.INPUTS: {**self.settings, **rules._asdict()},
        }


def _encode(
    texts: list[str], tokenizer: Tokenizer, length: int, rule: LengthRule, title: str, flag: str
) -> tuple[Sequences, list[bool]]:
    """Makes a sequence of each text. Given a `title`, it logs their size and what `flag` cuts."""
    windows, cut = make_windows([(text,) for text in texts], tokenizer, length, rule)
    sequences = windows.finish()
    if title:
        tokens = len(sequences.token_ids) - 2 * len(texts)
        _log.info("%s: %d texts, %.1f tokens on average.", title, len(texts), tokens / len(texts))
        if any(cut):
            advice = "Raise it. Past the model's positions, raise --max_position_embeddings."
            _log.warning("%s: %s cuts %d of %d texts. %s", title, flag, sum(cut), len(cut), advice)
        unknown = np.count_nonzero(sequences.token_ids == tokenizer.vocabulary.unk_id)
        warn_if_often_unknown(tokenizer, int(unknown), tokens, title, texts)
    return sequences, cut


@functools.lru_cache(maxsize=8)
def _for_targets(tokenizer: Tokenizer) -> tuple[Tokenizer, Detokenizer]:
    """Makes the targets' tokenizer and its inverse. That is slow, so a task's copies share them."""
    return spacing.for_targets(tokenizer), Detokenizer(tokenizer.vocabulary)
