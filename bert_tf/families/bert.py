"""BERT (Devlin et al. 2019), alone or as both halves of an encoder-decoder."""

from bert_tf.families.family import Family, WeightNames, dense, norm, output_layer, within

_ATTENTION = {
    **dense("self/query", "self.query"),
    **dense("self/key", "self.key"),
    **dense("self/value", "self.value"),
    **dense("output/dense", "output.dense"),
    **norm("output/LayerNorm", "output.LayerNorm"),
}


def embedding_names(prefix: str, has_segments: bool = True) -> WeightNames:
    return within(
        "bert/embeddings",
        f"{prefix}.embeddings",
        {"word_embeddings": "word_embeddings.weight"},
        {"token_type_embeddings": "token_type_embeddings.weight"} if has_segments else {},
        {"position_embeddings": "position_embeddings.weight"},
        norm("LayerNorm", "LayerNorm"),
    )


def layer_names(prefix: str, attention: WeightNames | None = None) -> WeightNames:
    """The names of the layers' weights. `attention` has those that differ from BERT's."""
    return within(
        "bert/encoder/layer_{n}",
        prefix + ".encoder.layer.{n}",
        within("attention", "attention", _ATTENTION | (attention or {})),
        dense("intermediate/dense", "intermediate.dense"),
        dense("output/dense", "output.dense"),
        norm("output/LayerNorm", "output.LayerNorm"),
    )


def encoder_names(prefix: str) -> WeightNames:
    """The names of the encoder's weights, for any family whose modules are BERT's."""
    pooler = dense("bert/pooler/dense", f"{prefix}.pooler.dense")
    return embedding_names(prefix) | layer_names(prefix) | pooler


MASKED_LM_NAMES = within(
    "cls/predictions",
    "cls.predictions",
    {"output_bias": "bias"},
    dense("transform/dense", "transform.dense"),
    norm("transform/LayerNorm", "transform.LayerNorm"),
)
NEXT_SENTENCE_NAMES = output_layer("cls/seq_relationship/", "cls.seq_relationship")
_DECODER = within(
    "decoder",
    "decoder",
    encoder_names("bert"),
    within(
        "bert/encoder/layer_{n}/crossattention", "bert.encoder.layer.{n}.crossattention", _ATTENTION
    ),
    MASKED_LM_NAMES,
)

BERT = Family(
    model_type="bert",
    title="BERT",
    class_prefix="Bert",
    weight_prefix="bert",
    weight_names=encoder_names("bert") | MASKED_LM_NAMES | NEXT_SENTENCE_NAMES | _DECODER,
)
