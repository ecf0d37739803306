"""The oracle's model with one layer, for runs that are not about depth. It traces faster."""

from tests.support import INPUTS, MODEL, ORACLE, read_checkpoint

ONE_LAYER = {**MODEL, "bert_config_file": INPUTS / "one-layer-config.json"}


def write_pretrained(folder):
    """Writes the oracle's pre-trained model without its second layer."""
    from bert_tf import BertConfig, Tokenizer, Vocabulary
    from bert_tf.checkpoints import hugging_face, names

    heads = [names.PRETRAINING]
    weights = {
        name: array
        for name, array in read_checkpoint(ORACLE / "trained/bert_model.ckpt").items()
        if names.is_known(name, heads) and "/layer_1/" not in name
    }
    config = BertConfig.from_file(ONE_LAYER["bert_config_file"])
    tokenizer = Tokenizer(Vocabulary.from_file(ONE_LAYER["vocab_file"]))
    head_config = {"architectures": ["BertForPreTraining"]}
    hugging_face.write(folder, weights, heads, config, tokenizer, head_config)
    return folder
