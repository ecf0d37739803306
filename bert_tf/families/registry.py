"""The families: which of them a `config.json` names, and which keys it may then hold."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from bert_tf.base.errors import UserError
from bert_tf.base.settings import KnownKeys
from bert_tf.families.albert import ALBERT
from bert_tf.families.bert import BERT
from bert_tf.families.deberta import DEBERTA
from bert_tf.families.distilbert import DISTILBERT
from bert_tf.families.electra import ELECTRA
from bert_tf.families.family import Family
from bert_tf.families.modernbert import MODERNBERT
from bert_tf.families.mpnet import MPNET
from bert_tf.families.roberta import CAMEMBERT, ROBERTA, XLM_ROBERTA
from bert_tf.families.xlnet import XLNET

FAMILIES = {
    family.model_type: family
    for family in (
        *(BERT, DISTILBERT, ROBERTA, XLM_ROBERTA, CAMEMBERT),
        *(ALBERT, ELECTRA, MPNET, MODERNBERT, DEBERTA, XLNET),
    )
}
ENCODER_DECODER = "EncoderDecoderModel"  # Its class has no family's prefix.

_KEYS = KnownKeys(
    honoured="""gelu_approximate pad_token_id architectures id2label num_labels problem_type
    finetuning_task tokenizer_class encoder decoder add_cross_attention tie_word_embeddings
    sentence_transformers sbert_ce_default_activation_function bert_tf_* global_step best_of_run""",
    harmless="""_* name_or_path transformers_version label2id *dtype use_bfloat16 use_cache output_*
    return_dict* torchscript tf_legacy_loss gradient_checkpointing chunk_size_feed_forward
    *_implementation is_encoder_decoder tie_encoder_decoder tie_weights_ sinusoidal_pos_embds
    cross_attention_hidden_size qa_dropout *_token_id *_token_ids task_specific_params prefix
    custom_pipelines adapters language name directionality pooler_* summary_* embedding_size """
    # For generating, which an encoder does not. An encoder-decoder's reader checks them.
    """m??_length m??_new_tokens do_sample early_stopping num_beam* num_return_sequences temperature
    top_? typical_p *_penalty *no_repeat_ngram_size bad_words_ids *suppress_tokens
    remove_invalid_values""",
    fixed={
        "position_embedding_type": "absolute",
        "is_decoder": False,
        "transformers_weights": "model.safetensors",
        **dict.fromkeys(("auto_map", "pruned_heads", "quantization_config", "function_to_apply")),
    },
)


def family_of(model_type: object) -> Family:
    """Looks up the family that a `config.json` names, and refuses one that we do not have."""
    if not isinstance(model_type, str) or model_type not in FAMILIES:
        raise UserError(
            f"model_type is {model_type!r}; the supported ones are {', '.join(FAMILIES)}."
        )
    return FAMILIES[model_type]


def best_family(objective: str) -> str:
    """The family in which a new model gains most from an objective."""
    return {"mlm": MODERNBERT, "rtd": ELECTRA, "plm": XLNET}.get(objective, BERT).model_type


def bert_classes(content: Mapping[str, Any]) -> set[str]:
    """The `architectures` of a `config.json`, each as BERT's class for the same job."""
    classes = content.get("architectures") or ()
    irregular = {own: bert for each in FAMILIES.values() for bert, own in each.class_names.items()}
    return {ENCODER_DECODER} & set(classes) | {
        irregular.get(name, "Bert" + name.removeprefix(family.class_prefix))
        for name in classes
        for family in FAMILIES.values()
        if name.startswith(family.class_prefix)
    }


def is_encoder_decoder(content: Mapping[str, Any]) -> bool:
    return content.get("model_type") == "encoder-decoder"


def is_ours(content: dict[str, Any]) -> bool:
    """Whether bert-tf was the last to write this `config.json`."""
    marked = any(key == "global_step" or key.startswith("bert_tf_") for key in content)
    return marked and "transformers_version" not in content


def may_have_stray_keys(content: dict[str, Any]) -> bool:
    """Whether a `config.json` is from before transformers 5, when early ones had no version.

    Those releases gain no settings, so a key that we do not know is one that they never read.
    """
    version = str(content.get("transformers_version", "0."))
    return bool(content and re.match(r"[0-4]\.", version)) and not is_ours(content)


def check_keys(
    content: dict[str, Any], family: Family, fields: Sequence[str], path: object, has_strays: bool
) -> None:
    """Refuses the keys of a config file that we would pass over although they may matter."""
    of_families = [key for each in FAMILIES.values() for key in each.config_keys.values() if key]
    read = KnownKeys(honoured=" ".join([*fields, *of_families]))
    keys = _KEYS.extended(read).extended(family.other_keys)
    parts = [content]
    if is_encoder_decoder(content):
        parts += [content["encoder"], {**content["decoder"], "is_decoder": False}]
    for part in parts:
        keys.check(keys.without_strays(part) if has_strays else part, path)
