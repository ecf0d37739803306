import itertools

import numpy as np
import pytest

from bert_tf import Vocabulary
from bert_tf.objectives.masked_lm import MaskedLM
from bert_tf.objectives.objective import Objectives
from bert_tf.pretraining_data import reading
from bert_tf.pretraining_data.masking import Masker, unmask
from bert_tf.tasks.pretrain.task import PretrainTask
from tests.support import ORACLE, numbered_corpus, read_records


def open_records(*paths):
    return reading.PretrainingRecords(reading.index_shards(paths, paths[0].parent), "input_file")


def take(batches, count):
    taken = list(itertools.islice(batches, count))
    return {name: np.concatenate([batch[name] for batch in taken]) for name in taken[0]}


def test_each_epoch_has_every_record_and_can_be_entered_anywhere(run, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "_WINDOW_BLOCKS", 3)
    corpus, _ = numbered_corpus(tmp_path, 60)
    flags = {**corpus, "output_file": f"{tmp_path}/a,{tmp_path}/b", "num_workers": 1}
    run("create_pretraining_data", flags)
    records = open_records(tmp_path / "a", tmp_path / "b")
    stored, count = read_records(tmp_path / "a", tmp_path / "b")["input_ids"].tolist(), len(records)
    served = take(records.repeat(count, 0, 5), 2)["input_ids"].tolist()
    assert sorted(served[:count]) == sorted(served[count:]) == sorted(stored)
    assert stored != served[:count] != served[count:]
    for skip in (1, 500, count - 3, count + 200):
        found = take(records.repeat(7, skip, 5), 2)["input_ids"].tolist()
        assert found == served[skip : skip + 14]


@pytest.mark.parametrize("whole_words", [False, True])
def test_dynamic_masks_on_the_originals_records(whole_words):
    records, stored = (
        open_records(ORACLE / "records.tfrecord"),
        read_records(ORACLE / "records.tfrecord"),
    )
    vocabulary = Vocabulary.from_file(ORACLE / "vocab.txt")
    masked_lm = MaskedLM(Masker(vocabulary, 0.15, 10, whole_words), seed=1)

    def epochs(skip):
        objectives = Objectives(PretrainTask, [masked_lm])
        return objectives.batches(records.repeat(len(records), skip, None), skip)

    first, second = itertools.islice(epochs(0), 2)
    for epoch in (first, second):
        assert (unmask(epoch) == unmask(stored)).all()
        assert epoch["masked_lm_weights"].sum() >= 0.98 * stored["masked_lm_weights"].sum()
    assert (first["masked_lm_positions"] != second["masked_lm_positions"]).any(axis=1).mean() > 0.9
    np.testing.assert_equal(next(epochs(len(records))), second)

    tokens = np.array(vocabulary.tokens)[unmask(first)]
    split_words = sum(
        token.startswith("##") and position - 1 not in positions and row[position - 1][0] != "["
        for row, positions in zip(tokens, first["masked_lm_positions"], strict=True)
        for position, token in zip(positions, row[positions], strict=True)
    )
    assert (split_words == 0) == whole_words
