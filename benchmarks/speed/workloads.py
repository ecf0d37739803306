"""What is timed. Steps are few, since one of BERT-Base's takes many seconds on a small CPU."""

import dataclasses

BASE = "google-bert/bert-base-uncased"
BATCH, LENGTH, SEED = 32, 128, 12345


@dataclasses.dataclass(frozen=True)
class Workload:
    """Without a GLUE `task` it pre-trains from random weights.

    Our command runs the batches twice. The first pass compiles kernels for their shapes, and the
    second is timed. The peer's first pass is one batch, unless it compiles too.
    """

    title: str
    task: str | None
    size: str
    batches: int
    model: str = BASE


TRAINING = {
    "sst2": Workload("Fine-tuning Base on SST-2", "SST-2", "base", 10),
    "mrpc": Workload("Fine-tuning Base on MRPC", "MRPC", "base", 4),
    "albert": Workload("ALBERT on MRPC", "MRPC", "base", 4, "albert/albert-base-v2"),
    "modernbert": Workload("ModernBERT on MRPC", "MRPC", "base", 4, "answerdotai/ModernBERT-base"),
    "deberta": Workload("DeBERTa on MRPC", "MRPC", "base", 4, "cross-encoder/nli-deberta-v3-small"),
    "base": Workload("Pre-training Base", None, "base", 2),
    "mini": Workload("Pre-training 4 × 256", None, "mini", 10),
}
