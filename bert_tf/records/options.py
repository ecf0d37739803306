"""The settings that decide what the records hold."""

import dataclasses

from bert_tf.text.tokenizer import Tokenizer


@dataclasses.dataclass(frozen=True)
class RecordOptions:
    tokenizer: Tokenizer
    max_seq_length: int = 128
    max_predictions_per_seq: int = 20
    masked_lm_prob: float = 0.15
    short_seq_prob: float = 0.1
    do_whole_word_mask: bool = False
    dupe_factor: int = 10
    random_seed: int = 12345
    sentence_pairs: bool = True
    eval_fraction: float = 0.0
    sampling_exponent: float = 1.0
    encoding: str | None = None

    @property
    def room(self) -> int:
        """Tokens of text in a record, beside [CLS] and each [SEP]."""
        return self.max_seq_length - (3 if self.sentence_pairs else 2)
