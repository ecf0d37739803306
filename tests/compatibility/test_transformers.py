"""Each head's names and outputs against tiny models that transformers itself wrote."""

import json

import numpy as np
import pytest
import safetensors.numpy

import bert_tf
from tests.support import TRANSFORMERS

# The task that each class serves, and our name for each of its outputs. None is the only output.
HEADS = {
    "BertForPreTraining": (
        "fill_mask",
        {
            "prediction_logits": "masked_lm_logits",
            "seq_relationship_logits": "next_sentence_logits",
        },
    ),
    "BertForMaskedLM": ("fill_mask", {"logits": "masked_lm_logits"}),
    "BertForSequenceClassification": ("classify", {"logits": None}),
    "BertForTokenClassification": ("tag", {"logits": None}),
    "BertForQuestionAnswering": (
        "answer",
        {"start_logits": "start_logits", "end_logits": "end_logits"},
    ),
    "BertModel": (
        "embed",
        {"last_hidden_state": "sequence_output", "pooler_output": "pooled_output"},
    ),
}


@pytest.mark.parametrize("architecture", HEADS)
def test_the_outputs_and_the_way_back_are_those_of_transformers(architecture, tmp_path):
    model, (task, our_names) = bert_tf.load(TRANSFORMERS / architecture), HEADS[architecture]
    expected = json.loads((TRANSFORMERS / architecture / "expected.json").read_text())
    ids, segments = (np.array(rows) for rows in expected["inputs"].values())
    every_position = np.arange(ids.shape[1])[None]
    found = model.keras_model(
        {"input_ids": ids, "segment_ids": segments, "masked_lm_positions": every_position}
    )
    assert model.task == task and our_names.keys() == expected["outputs"].keys()
    for their_name, our_name in our_names.items():
        ours = found[our_name] if our_name else found
        theirs = expected["outputs"][their_name]
        np.testing.assert_allclose(np.squeeze(ours), np.squeeze(theirs), atol=1e-5)

    folder = TRANSFORMERS / architecture
    model.save(tmp_path)
    theirs, ours = (
        safetensors.numpy.load_file(each / "model.safetensors") for each in (folder, tmp_path)
    )
    if architecture == "BertModel":  # transformers reads a bare encoder with or without it.
        theirs = {f"bert.{name}": weight for name, weight in theirs.items()}
    np.testing.assert_equal(ours, theirs)
    theirs, ours = (json.loads((each / "config.json").read_text()) for each in (folder, tmp_path))
    for key in ("architectures", "id2label", "hidden_act"):
        assert ours.get(key) == theirs.get(key), key
