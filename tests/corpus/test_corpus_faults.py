"""Raw text with markup, damage or no documents."""

import json

import pyarrow
import pyarrow.parquet
import pytest

from tests.support import INPUTS, ORACLE
from tests.toy_models import ONE_LAYER


@pytest.fixture
def prepare(run, tmp_path):
    def prepare_file(path, **flags):
        if isinstance(path, str):
            (tmp_path / "raw").write_text(path, "utf-8")
            path = tmp_path / "raw"
        said = run("prepare_corpus", {"input_file": path, "output_file": tmp_path / "out", **flags})
        return (tmp_path / "out").read_text("utf-8").strip("\n").split("\n"), said

    return prepare_file


def test_escaped_wiki_markup_goes(prepare):
    path = INPUTS / "wiki-escaped-markup.txt"
    expected = ["The mill of Fenn & Sons stands by the river.", "It grinds rye."]
    lines, said = prepare(path)
    assert lines == expected and "3 wiki tags" in said
    text = "\n".join(path.read_text().splitlines()[3:5])
    assert prepare(json.dumps({"id": "1", "revid": "7", "text": text}))[0] == expected


def test_angle_brackets_that_are_no_wiki_tags_stay(prepare):
    text = "If a<b and c>d, then List<T> needs <stdio.h> too."
    escaped = text.replace("<", "&lt;").replace(">", "&gt;")
    assert prepare(f'<doc id="1" title="C">\n{escaped}\n</doc>')[0] == [text]


def test_a_bad_byte_names_the_flag_that_skips_its_line(prepare, refusal, tmp_path):
    path = INPUTS / "corpus-one-bad-byte.txt"
    error = refusal("prepare_corpus", {"input_file": path, "output_file": tmp_path / "out"})
    assert "line 5: not valid utf-8" in error and "--skip_bad_lines" in error
    lines, said = prepare(path, skip_bad_lines=True)
    assert list(filter(None, lines)) == [
        *("The café opens at nine.", "It is naïve to come later."),
        *("Zürich lies by a lake.", "The façade is new."),
        *("The last text is sound.", "It ends here."),
    ]
    assert "1 line(s) with unreadable bytes" in said


@pytest.mark.parametrize("as_json", [False, True])
def test_colour_codes_and_nuls_go(as_json, prepare):
    text = "The \x1b[1;31mred\x1b[0m lamp is o\0n. \x1b]0;title\x07It stays on all night long."
    lines, said = prepare(json.dumps({"text": text}) if as_json else text)
    assert lines == ["The red lamp is on.", "It stays on all night long."]
    assert "4 colour codes and control characters" in said


def test_parquet(prepare, refusal, tmp_path):
    path = tmp_path / "texts.parquet"
    columns = {"id": [1, 2, 3], "body": ["Cats purr. They sleep.", None, "Dogs bark."]}
    pyarrow.parquet.write_table(pyarrow.table(columns), path)
    lines, said = prepare(path, text_field="body")
    assert lines == ["Cats purr.", "They sleep.", "", "Dogs bark."]
    assert "as Parquet" in said and "1 records without text" in said
    error = refusal("prepare_corpus", {"input_file": path, "output_file": tmp_path / "out"})
    assert "has no column 'text'. Its columns are 0 (id), 1 (body)" in error


def test_a_table_gives_its_column_of_texts(prepare, refusal, tmp_path):
    (tmp_path / "a.csv").write_text('id;Review;label\n1;Cats purr.;good\n2;"Dogs bark.";bad\n')
    assert prepare(tmp_path / "a.csv")[0] == ["Cats purr.", "", "Dogs bark."]
    (tmp_path / "a.html").write_text("<p>Cats purr.</p>")
    flags = {"input_file": tmp_path / "a.html", "output_file": tmp_path / "out"}
    assert "a.html is markup" in refusal("prepare_corpus", flags)


def test_the_way_out_for_a_text_a_line_works(prepare, run, refusal, tmp_path):
    text = "".join(f"The ferry number {n} leaves at noon.\n" for n in range(100))
    records = {"input_file": tmp_path / "out", "output_file": tmp_path / "records"}
    records |= {"vocab_file": ORACLE / "vocab.txt", "eval_fraction": 0.02, "num_workers": 1}
    records |= {"max_seq_length": 32, "max_predictions_per_seq": 5, "dupe_factor": 1}
    prepare(text)
    error = refusal("create_pretraining_data", records)
    for advice in ("adapt", "--document_boundary=line", "--sentence_pairs=false", "--nsp_weight=0"):
        assert advice in error

    prepare(text, document_boundary="line")
    run("create_pretraining_data", {**records, "sentence_pairs": False})
    flags = {"input_file": tmp_path / "records", "eval_file": tmp_path / "records.eval"}
    flags |= {"bert_config_file": ONE_LAYER["bert_config_file"], "output_dir": tmp_path / "run"}
    flags |= {"do_train": True, "do_eval": True, "num_train_steps": 1, "train_batch_size": 8}
    assert "masked_lm_loss" in run("run_pretraining", {**flags, "nsp_weight": 0})
