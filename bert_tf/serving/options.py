"""The options of `serve`."""

import dataclasses

from bert_tf.base.errors import UserError
from bert_tf.base.options import Options, PathName, group, option
from bert_tf.commands.predict import PredictionOptions
from bert_tf.inference.document_index import AskingOptions

KEY_VARIABLE = "BERT_TF_API_KEY"


@dataclasses.dataclass(frozen=True, kw_only=True)
class ServeOptions(Options):
    host: str = option(
        "127.0.0.1",
        f"The address to listen on. Before you open it to others, set a key in {KEY_VARIABLE}.",
    )
    port: int = option(8000, "The port to listen on. 0 takes any that is free.", 0, 65535)
    max_body_bytes: int = option(4_000_000, "A request with a larger body gets status 413.", 1)
    max_texts: int = option(2048, "A request with more records is refused.", 1)
    max_text_length: int = option(100_000, "A text with more characters is refused.", 1)
    max_tokens: int = option(
        300_000,
        "A request that needs more tokens of work is refused. Each window and each pair of "
        "entities counts with all its tokens, and so do masks and generated outputs.",
        1,
    )
    max_queue: int = option(
        4096, "A request gets status 503 if more records than this would be waiting.", 1
    )
    shutdown_seconds: int = option(
        20, "After SIGTERM or Ctrl-C, a request that has no answer by then gets status 503.", 0
    )
    index: PathName | None = option(
        None, "An index to offer at /search, and with --reader at /ask, in place of a model."
    )
    prediction: PredictionOptions = group(PredictionOptions, model=None)
    asking: AskingOptions = group(AskingOptions, without=("mode", "where"))

    def check(self) -> None:
        if not (self.index or self.prediction.model):
            raise UserError("--model is required, unless you give --index.")
        for_models = self.prediction.given - {"model", *self.prediction.loading.given}
        if idle := sorted(for_models if self.index else self.asking.given):
            raise UserError(f"--{idle[0]} {'is not for' if self.index else 'needs'} --index.")
        if "max_texts" in self.given and self.max_texts > self.max_queue:
            raise UserError("--max_texts is more than the queue holds. Raise --max_queue too.")
