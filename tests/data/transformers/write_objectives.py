"""Has transformers compute the losses and gradients of sentence order, ELECTRA and XLNet.

Run it where transformers and PyTorch are installed. The tests only read what it wrote.
"""

from pathlib import Path

import safetensors.torch
import torch
import transformers

HERE = Path(__file__).parent
LENGTH, SLOTS = 20, 4
# Each record's two lengths, and the places of its targets. The first place is one of them.
RECORDS = [(5, 11, [0, 3, 9, 15]), (4, 2, [2, 6]), (2, 6, [1, 5, 8])]


def make_records(vocab_size):
    """Random ids, with 2, 3 and 4 for [CLS], [SEP] and [MASK], and the ids before masking."""
    records = {name: torch.zeros(3, LENGTH, dtype=torch.long) for name in ("ids", "mask", "types")}
    positions, weights = torch.zeros(3, SLOTS, dtype=torch.long), torch.zeros(3, SLOTS)
    for row, (first, second, places) in enumerate(RECORDS):
        a, b = (torch.randint(5, vocab_size, [n]).tolist() for n in (first, second))
        ids = [2, *a, 3, *b, 3]
        records["ids"][row, : len(ids)], records["mask"][row, : len(ids)] = torch.tensor(ids), 1
        records["types"][row, first + 2 : len(ids)] = 1
        positions[row, : len(places)], weights[row, : len(places)] = torch.tensor(places), 1
    labels = torch.full([3, LENGTH], -100)
    for row, (_, _, places) in enumerate(RECORDS):
        labels[row, places] = records["ids"][row, places]
    features = {
        "input_ids": torch.where(labels < 0, records["ids"], 4),
        "input_mask": records["mask"],
        "segment_ids": records["types"],
        "masked_lm_positions": positions,
        "masked_lm_ids": records["ids"].gather(1, positions) * weights.long(),
        "masked_lm_weights": weights,
        "next_sentence_labels": torch.zeros(3, 1, dtype=torch.long),
        "continues_word": torch.zeros(3, LENGTH, dtype=torch.long),
    }
    return features, records["ids"], labels


def new_model(kind, like, **changes):
    torch.manual_seed(len(kind))
    config = transformers.AutoConfig.from_pretrained(HERE / like, **changes)
    model = getattr(transformers, kind)(config).eval()
    with torch.no_grad():
        for weight in model.parameters():
            weight.normal_(0, 0.5)
    return model


def save(model, like):
    folder = HERE / type(model).__name__
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(HERE / like).save_pretrained(folder)


def gradients(loss, model):
    names, weights = zip(*model.named_parameters(), strict=True)
    found = torch.autograd.grad(loss, weights, retain_graph=True, allow_unused=True)
    return {name: each for name, each in zip(names, found, strict=True) if each is not None}


def write(name, **groups):
    tensors = {
        f"{kind}/{key}": tensor.detach().clone().contiguous()
        for kind, group in groups.items()
        for key, tensor in group.items()
    }
    (HERE / "objectives").mkdir(exist_ok=True)
    safetensors.torch.save_file(tensors, HERE / "objectives" / f"{name}.safetensors")


def write_sentence_order():
    model = new_model("AlbertForPreTraining", "AlbertForMaskedLM")
    save(model, "AlbertForMaskedLM")
    records, _, labels = make_records(model.config.vocab_size)
    draws = torch.tensor([0.1, 0.9, 0.3])
    ids, types = records["input_ids"].clone(), records["segment_ids"].clone()
    for row, (first, second, _) in enumerate(RECORDS):
        if draws[row] < 0.5:
            a, b = range(1, first + 2), range(first + 2, first + second + 3)
            end = b.stop
            ids[row, :end], labels[row, :end] = ids[row, [0, *b, *a]], labels[row, [0, *b, *a]]
            types[row, :end] = torch.tensor([0] * (1 + len(b)) + [1] * len(a))
    order = (draws < 0.5).long()
    loss = model(ids, records["input_mask"], types, labels=labels, sentence_order_label=order).loss
    found = {"draws": draws, "loss": loss}
    write("sentence_order", records=records, values=found, gradients=gradients(loss, model))


def write_replaced_tokens():
    model = new_model("ElectraForPreTraining", "ElectraForMaskedLM")
    save(model, "ElectraForMaskedLM")
    generator = new_model("ElectraForMaskedLM", "ElectraForMaskedLM", num_hidden_layers=1)
    generator.electra.embeddings = model.electra.embeddings
    generator.electra.embeddings_project = model.electra.embeddings_project
    generator.generator_lm_head.weight = model.electra.embeddings.word_embeddings.weight
    records, ids, labels = make_records(model.config.vocab_size)
    others = records["input_mask"], records["segment_ids"]
    generated = generator(records["input_ids"], *others, labels=labels)

    draws, filled = torch.rand(3, SLOTS), ids.clone()
    ends = generated.logits.softmax(-1).cumsum(-1)
    # One sample is right by chance, and so counts as original.
    place = RECORDS[1][2][0]
    draws[1, 0] = ends[1, place, ids[1, place] - 1 : ids[1, place] + 1].mean().item()
    for row, (_, _, places) in enumerate(RECORDS):
        for slot, place in enumerate(places):
            filled[row, place] = torch.searchsorted(ends[row, place], draws[row, slot])
    detection = model(filled, *others, labels=filled != ids).loss
    write(
        "replaced_tokens",
        records=records,
        values={"draws": draws, "generator_loss": generated.loss, "loss": detection},
        generator=dict(generator.named_parameters()),
        generator_gradients=gradients(generated.loss, generator),
        gradients=gradients(detection, model),
    )


def write_permuted_lm():
    torch.manual_seed(0)
    model = transformers.XLNetLMHeadModel.from_pretrained(HERE / "XLNetForMaskedLM").eval()
    records, ids, _ = make_records(model.config.vocab_size)
    draws = torch.rand(3, SLOTS)
    hidden, mapping = torch.zeros(3, LENGTH, LENGTH), torch.zeros(3, SLOTS, LENGTH)
    for row, (_, _, places) in enumerate(RECORDS):
        turns = dict(zip(places, draws[row].argsort().tolist(), strict=False))
        for slot, target in enumerate(places):
            mapping[row, slot, target] = 1
            for reader in range(LENGTH):
                hidden[row, reader, target] = turns.get(reader, -1) <= turns[target]
    loss = model(
        ids,
        attention_mask=records["input_mask"].float(),
        token_type_ids=records["segment_ids"],
        perm_mask=hidden,
        target_mapping=mapping,
        labels=torch.where(records["masked_lm_weights"] > 0, records["masked_lm_ids"], -100),
    ).loss
    found = {"draws": draws, "loss": loss}
    write("permuted_lm", records=records, values=found, gradients=gradients(loss, model))


write_sentence_order()
write_replaced_tokens()
write_permuted_lm()
