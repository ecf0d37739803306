"""RoBERTa (Liu et al. 2019), and XLM-R and CamemBERT, which differ from it in their tokenizers."""

import dataclasses

from bert_tf.families.bert import encoder_names
from bert_tf.families.family import Family, TokenizerClass, dense, masked_lm, output_layer

TOKENIZER = TokenizerClass(
    name="RobertaTokenizer",
    pair="<s> $A </s> </s> $B </s>",
    special_tokens="<s> </s> <unk> <pad> <mask>",
)
MASKED_LM_NAMES = masked_lm(
    "lm_head.dense", "lm_head.layer_norm", "lm_head.bias", "lm_head.decoder"
)
CLASSIFIER_NAMES = {
    **dense("bert/pooler/dense", "classifier.dense"),
    **output_layer("", "classifier.out_proj"),
}

ROBERTA = Family(
    model_type="roberta",
    title="RoBERTa",
    class_prefix="Roberta",
    tokenizer=TOKENIZER,
    skips_positions=True,
    objective="mlm",
    weight_prefix="roberta",
    weight_names=encoder_names("roberta") | MASKED_LM_NAMES,
    classifier_names=CLASSIFIER_NAMES,
)
XLM_ROBERTA = dataclasses.replace(
    ROBERTA,
    model_type="xlm-roberta",
    title="XLM-R",
    class_prefix="XLMRoberta",
    tokenizer=dataclasses.replace(
        TOKENIZER,
        name="XLMRobertaTokenizer",
        first_tokens=("<s>", "<pad>", "</s>", "<unk>"),
        replaced_pieces=3,
    ),
)
CAMEMBERT = dataclasses.replace(
    ROBERTA,
    model_type="camembert",
    title="CamemBERT",
    class_prefix="Camembert",
    tokenizer=dataclasses.replace(
        TOKENIZER,
        name="CamembertTokenizer",
        first_tokens=("<s>NOTUSED", "<pad>", "</s>NOTUSED", "<unk>", "<unk>NOTUSED"),
        replaced_pieces=1,
    ),
)
