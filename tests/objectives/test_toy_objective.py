"""An objective that the package has never heard of: was a record's first word blanked out?"""

import dataclasses

import keras
import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

import bert_tf
from bert_tf.commands import running
from bert_tf.layers.encoder import model_inputs
from bert_tf.objectives.masked_lm import MaskedLM
from bert_tf.objectives.objective import LossTerm, Objective, Objectives
from bert_tf.tasks.pretrain.options import PretrainOptions
from bert_tf.tasks.pretrain.training import PretrainTraining
from tests.support import TRAJECTORY, assert_same_bits, read_checkpoint, read_metrics
from tests.toy_models import ONE_LAYER

STEPS = 40


class BlankedWord(Objective):
    loss_terms = {"blanked_loss": LossTerm("blanked_weights")}

    def prepare(self, examples, examples_seen):
        ids = examples["input_ids"].copy()
        is_blanked = np.random.default_rng(examples_seen).random(len(ids)) < 0.5
        ids[is_blanked, 1] = 0
        return examples | {"input_ids": ids, "is_blanked": is_blanked}

    def pack(self, examples, batch, shapes):
        labels = examples["is_blanked"].astype(np.float32)
        return {"is_blanked": labels, "blanked_weights": np.ones_like(labels)}

    def build_layers(self, config, dtype):
        detector = keras.layers.Dense(1, dtype=dtype)
        detector.build((None, config.hidden_size))
        return detector

    def losses(self, forward):
        inputs, first_words = model_inputs(forward.batch), forward.batch["cls_positions"] + 1
        vectors = forward.model.encoder(inputs, first_words, mode=forward.mode)["sequence_output"]
        logits, labels = forward.layers(vectors)[:, 0], forward.batch["is_blanked"]
        return {"blanked_loss": tf.nn.sigmoid_cross_entropy_with_logits(labels, logits)}


def pretrain(folder, **flags):
    flags = {**TRAJECTORY, "num_train_steps": STEPS, "learning_rate": 5e-3, **flags}
    flags |= {**ONE_LAYER, "init_checkpoint": None}
    options = PretrainOptions.from_arguments(flags, output_dir=folder, nsp_weight=0)
    with running.prepared(PretrainTraining().prepare, options) as run:
        running.execute(dataclasses.replace(run, objectives=[*run.objectives, BlankedWord()]))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy_objective")
    pretrain(folder, save_checkpoints_steps=STEPS - 2)
    return folder


def test_it_is_learnt_beside_the_masked_lm(trained):
    lines = read_metrics(trained)
    losses = [line["blanked_loss"] for line in lines]
    assert np.mean(losses[-5:]) < 0.1 < 0.4 < losses[0]
    assert lines[0]["loss"] == pytest.approx(losses[0] + lines[0]["masked_lm_loss"])


def test_its_layer_is_trained_and_is_no_part_of_the_model(trained):
    before, after = (read_checkpoint(trained / f"model.ckpt-{n}") for n in (STEPS - 2, STEPS))
    assert (before["objectives/1/0_kernel"] != after["objectives/1/0_kernel"]).all()
    saved = safetensors.numpy.load_file(trained / "model/model.safetensors")
    assert not [name for name in saved if not name.startswith(("bert.", "cls."))]
    from_checkpoint = bert_tf.load(trained / f"model.ckpt-{STEPS}")
    assert from_checkpoint.fill_mask("a [MASK]") == bert_tf.load(trained).fill_mask("a [MASK]")


def test_a_run_with_it_resumes_bit_for_bit(trained, tmp_path):
    for path in trained.glob(f"model.ckpt-{STEPS - 2}.*"):
        (tmp_path / path.name).write_bytes(path.read_bytes())
    pretrain(tmp_path)
    assert [line["step"] for line in read_metrics(tmp_path)] == [STEPS - 1, STEPS]
    assert_same_bits(trained / f"model.ckpt-{STEPS}", tmp_path / f"model.ckpt-{STEPS}")


def test_two_objectives_cannot_share_the_name_of_a_loss():
    with pytest.raises(ValueError, match="masked_lm_loss"):
        Objectives(PretrainTraining.task_class, [MaskedLM(), MaskedLM()])
