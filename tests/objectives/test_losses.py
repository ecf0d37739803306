"""Each objective's losses against transformers', and what each may and may not see."""

import dataclasses

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

from bert_tf.batching.packing import Shapes
from bert_tf.checkpoints import loading, names
from bert_tf.checkpoints.plan import ModelOptions, plan_model
from bert_tf.layers.base import INFERENCE, Mode
from bert_tf.objectives import permuted_lm, replaced_tokens, sentence_order
from bert_tf.objectives.objective import Objectives, uniform_draws
from bert_tf.pretraining_data.masking import Masker, unmask
from bert_tf.tasks.pretrain.objectives import Choice
from bert_tf.tokenization.vocabulary import Vocabulary
from tests.support import MODEL, ORACLE, TRANSFORMERS, read_records

CASES = {
    "mlm+sop": (sentence_order, "AlbertForPreTraining"),
    "rtd": (replaced_tokens, "ElectraForPreTraining"),
    "plm": (permuted_lm, "XLNetForMaskedLM"),
}
TRAINING = Mode(training=True)


class Case:
    """One of transformers' tiny models under an objective, with the records that it was given."""

    def __init__(self, name, folder, monkeypatch):
        module, model = CASES[name]
        path = TRANSFORMERS / f"objectives/{module.__name__.rpartition('.')[2]}.safetensors"
        self.expected = {}
        for key, array in safetensors.numpy.load_file(path).items():
            kind, _, key = key.partition("/")
            self.expected.setdefault(kind, {})[key] = array
        monkeypatch.setattr(module, "uniform_draws", lambda *_: self.expected["values"]["draws"])

        plan = plan_model(ModelOptions(init_checkpoint=TRANSFORMERS / model), folder)
        choice = Choice.settle(plan, {"objective": name}, None)
        self.task, self.config = choice.task(plan, None), plan.config
        self.model = self.task.build_model("float32")
        loading.warm_start(self.model, self.task.head, (), plan.init, [self.task.head])
        self.objectives = Objectives(self.task, choice.in_training(None, 0, np.ones(1)))
        self.objectives.build_layers(self.config, "float32")
        if generator := self.objectives._layers[0]:
            self.generator = {
                ("cls/predictions/" + n.removeprefix("masked_lm/"))
                if n.startswith("masked_lm/")
                else f"bert/encoder/{n}": variable
                for n, variable in generator.named_weights().items()
            }
            stored = names.from_hugging_face(self.expected["generator"], self.config.family, [])
            loading.assign(self.generator, stored, "the generator")

    def batch(self, records=None):
        [examples] = self.objectives.batches([records or self.expected["records"]], 0)
        return self.objectives.pack(examples, Shapes(few=True))

    def losses(self, batch):
        return self.objectives.outputs(
            self.model, tf.nest.map_structure(tf.constant, batch), TRAINING
        )

    def check(self, loss_names, variables, loss="loss", gradients="gradients"):
        batch = self.batch()
        assert len(batch["input_ids"]) == 1  # All three records share a row.
        with tf.GradientTape() as tape:
            losses, total = self.losses(batch), 0
            for name in loss_names:
                weights = batch[self.objectives.loss_terms[name].weights_key]
                total += tf.reduce_sum(losses[name] * weights) / weights.sum()
        assert float(total) == pytest.approx(float(self.expected["values"][loss]), abs=1e-5)
        found = tape.gradient(total, variables).items()
        found = {name: tf.convert_to_tensor(g).numpy() for name, g in found if g is not None}
        ours = names.to_hugging_face(found, self.config, [self.task.head], {})
        assert ours.keys() == self.expected[gradients].keys()
        for name, gradient in self.expected[gradients].items():
            np.testing.assert_allclose(ours[name], gradient, atol=1e-5, rtol=0, err_msg=name)


@pytest.fixture
def case(tmp_path, monkeypatch):
    return lambda name: Case(name, tmp_path, monkeypatch)


def test_sentence_order_is_that_of_albert(case):
    albert = case("mlm+sop")
    albert.check(["masked_lm_loss", "sentence_order_loss"], albert.model.named_variables())


def test_both_parts_of_replaced_token_detection_are_those_of_electra(case):
    electra = case("rtd")
    own = electra.model.named_variables()
    electra.check(["replaced_token_loss"], own | {f"g{n}": v for n, v in electra.generator.items()})
    both = {f"d{name}": own[name] for name in own if "/embeddings/" not in name}
    both |= {name: own[name] for name in own if "/embeddings/" in name} | electra.generator
    electra.check(["generator_loss"], both, "generator_loss", "generator_gradients")


def test_the_permutation_lm_is_that_of_xlnet(case):
    xlnet = case("plm")
    xlnet.check(["permuted_lm_loss"], xlnet.model.named_variables())


def test_a_permuted_token_sees_the_earlier_ones_and_not_itself_or_later_ones(case):
    xlnet = case("plm")
    batch = xlnet.batch()
    positions = batch["masked_lm_positions"][:4]  # The first record's.
    turns = batch["target_order"].ravel()[positions]
    assert sorted(turns) == [1, 2, 3, 4]
    before = xlnet.task.forward(xlnet.model, batch, INFERENCE)["logits"].numpy()[:4]
    for position, turn in zip(positions, turns, strict=True):
        ids = batch["input_ids"].copy()
        ids.flat[position] -= 1
        after = xlnet.task.forward(xlnet.model, batch | {"input_ids": ids}, INFERENCE)["logits"]
        assert ((before != after.numpy()[:4]).any(axis=1) == (turns > turn)).all()


@pytest.mark.parametrize("name", CASES)
def test_a_packed_neighbour_changes_nothing(name, case):
    model = case(name)
    records = model.expected["records"]
    others = {key: records[key].copy() for key in records}
    for key in ("input_ids", "masked_lm_ids"):
        others[key][1:] = np.maximum(records[key][1:] - 1, 0)
    batch = model.batch()
    before, after = model.losses(batch), model.losses(model.batch(others))
    for loss in before:
        # The first record has 19 tokens, 4 of them masked, and one pair.
        own = {"replaced_token_loss": 19, "sentence_order_loss": 1}.get(loss, 4)
        first, second = before[loss].numpy().ravel(), after[loss].numpy().ravel()
        assert (first[:own] == second[:own]).all() and (first[own:] != second[own:]).any()


def test_the_generator_does_not_see_the_tokens_that_it_predicts(case):
    electra = case("rtd")
    records, batch = electra.expected["records"], electra.batch()
    other_answers = electra.batch(records | {"masked_lm_ids": records["masked_lm_ids"] // 2})
    assert [key for key in batch if (batch[key] != other_answers[key]).any()] == ["masked_lm_ids"]


def oracle_records():
    records = read_records(ORACLE / "records.tfrecord")
    records = {name: np.tile(rows, (100, 1)) for name, rows in records.items()}
    return records | {"continues_word": np.zeros_like(records["input_ids"])}


def test_only_true_pairs_are_swapped_and_count():
    records = oracle_records()
    swapped = sentence_order.SentenceOrder().prepare(records, 0)
    is_true = records["next_sentence_labels"][:, 0] == 0
    assert (swapped["is_ordered"] == is_true).all() and not swapped["is_swapped"][~is_true].any()
    assert swapped["is_swapped"][is_true].mean() == pytest.approx(0.5, abs=0.03)

    for before, after, is_ordered, is_swapped in zip(
        texts_of(records), texts_of(swapped), is_true, swapped["is_swapped"], strict=True
    ):
        first, second = before
        if is_ordered and abs(len(first) - len(second)) == 1:
            size = min(len(first), len(second))
            first, second = first[-size:], second[:size]
        assert after == ((second, first) if is_swapped else (first, second))


def test_how_a_pair_was_cut_does_not_give_its_order_away():
    def surpluses(examples):
        return np.array([len(first) - len(second) for first, second in texts_of(examples)])

    records = oracle_records()
    swapped = sentence_order.SentenceOrder().prepare(records, 0)
    is_ordered = swapped["is_ordered"]
    assert np.mean(surpluses(records)[is_ordered] == 1) > 0.1
    assert not np.isin(surpluses(swapped)[is_ordered], [-1, 1]).any()


def texts_of(examples):
    """Each record's two texts, unmasked and without the special tokens."""
    segments = examples["segment_ids"] + examples["input_mask"]
    return [
        (ids[own == 1][1:-1].tolist(), ids[own == 2][:-1].tolist())
        for ids, own in zip(unmask(examples), segments, strict=True)
    ]


def test_held_out_replacements_follow_the_counts():
    records, counts = oracle_records(), np.zeros(415, int)
    counts[[7, 300]] = 1, 3
    found = replaced_tokens.RandomReplacements(counts=counts).prepare(records, 0)
    assert (found["is_replaced"] == (found["input_ids"] != unmask(records))).all()
    samples = found["input_ids"][found["is_replaced"]]
    assert set(samples) == {7, 300} and np.mean(samples == 300) == pytest.approx(0.75, abs=0.05)


def test_an_examples_draws_do_not_depend_on_its_batch():
    whole = uniform_draws([1, 2], 0, (6, 3))
    np.testing.assert_array_equal(whole[4:], uniform_draws([1, 2], 4, (2, 3)))
    assert len(np.unique(whole)) == whole.size


def test_ngrams_are_runs_of_up_to_three_whole_words_with_odds_of_one_in_n():
    vocabulary = Vocabulary.from_file(MODEL["vocab_file"])
    word, piece = vocabulary.ids["the"], vocabulary.ids["##s"]
    ids = np.tile([word, piece], (500, 2000))
    masker = Masker(vocabulary, 0.01, 40, do_whole_word_mask=True, longest_ngram=3)

    def words_in_runs(masker):
        masked = masker.mask(ids, np.full(500, 4000), np.random.default_rng(0))
        is_masked = unmask(masked | {"input_ids": 0 * ids}) != 0
        edges = np.flatnonzero(np.diff(np.pad(is_masked, [(0, 0), (1, 1)]).ravel()))
        assert is_masked.sum(axis=1).max() == 40
        return np.bincount(edges[1::2] - edges[::2], minlength=8) / (len(edges) / 2)

    shares = words_in_runs(masker)
    assert not shares[1::2].any()
    assert shares[2:7:2] == pytest.approx([6 / 11, 3 / 11, 2 / 11], abs=0.04)
    assert words_in_runs(dataclasses.replace(masker, longest_ngram=1))[2] > 0.98
