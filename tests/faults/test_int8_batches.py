"""An int8 export gives a text the same result whatever else is in its batch."""

import functools
from unittest import mock

import numpy as np
import onnxruntime
import pytest

import bert_tf
from bert_tf.runtime.sessions import ExportSession
from tests.support import ROOT, TRANSFORMERS
from tests.toy_models import random_texts

TEXTS = [text for text in random_texts(12, 12) if text.strip()]
LEVELS = onnxruntime.GraphOptimizationLevel.__members__


@pytest.fixture(scope="module")
def int8(loaded, tmp_path_factory):
    def export(kind):
        model = bert_tf.load(TRANSFORMERS / kind) if kind[0].isupper() else loaded(kind)
        folder = tmp_path_factory.mktemp("int8") / kind
        model.export(folder, "onnx", quantize="int8")
        return folder

    return functools.cache(export)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("kind", ["pairs", "tagger", "reader", "DenseEmbedder"])
def test_a_users_own_session_ignores_the_batch_and_the_padding(kind, level, int8):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.intra_op_num_threads = LEVELS[level], 1
    session = onnxruntime.InferenceSession(int8(kind) / "model.onnx", options)
    lengths = np.array([2, 3, 7, 8, 9, 16, 17, 31, 40])
    ids = np.random.default_rng(0).integers(5, 80, (len(lengths), 48))
    mask = (np.arange(48) < lengths[:, None]).astype(np.int64)
    feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
    together = session.run(None, feed)
    for row, length in enumerate(lengths):
        alone = session.run(None, {name: each[[row], :length] for name, each in feed.items()})
        for output, [own], batched in zip(session.get_outputs(), alone, together, strict=True):
            found = batched[row, :length] if "length" in output.shape else batched[row]
            np.testing.assert_allclose(found, own, atol=1e-5, err_msg=output.name)


def test_a_loaded_export_batches_its_texts(int8):
    model = bert_tf.load(int8("DenseEmbedder"))
    with mock.patch.object(
        ExportSession, "run", autospec=True, side_effect=ExportSession.run
    ) as run:
        together = model.embed(TEXTS)
    assert run.call_count < len(TEXTS) / 2
    np.testing.assert_allclose(together, [model.embed(text) for text in TEXTS], atol=1e-5)


def test_an_export_that_rounds_by_its_batch_runs_each_text_alone():
    model = bert_tf.load(ROOT / "tests/data/early-int8")
    assert model.tag(TEXTS) == [model.tag(text) for text in TEXTS]
