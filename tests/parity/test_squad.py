import json

import pytest

from tests.support import MODEL, ORACLE, read_results


def test_answers(run, tmp_path):
    flags = {"init_checkpoint": ORACLE / "reader/model.ckpt", "predict_file": ORACLE / "squad.json"}
    flags |= {"max_seq_length": 64, "doc_stride": 24, "max_query_length": 16, "n_best_size": 5}
    flags |= {"output_dir": tmp_path, "do_predict": True, "version_2_with_negative": True}
    run("run_squad", {**MODEL, **flags})

    def ours_and_expected(name):
        paths = tmp_path / f"{name}.json", ORACLE / f"expected/squad_{name}.json"
        return [json.loads(path.read_text()) for path in paths]

    ours, expected = ours_and_expected("predictions")
    assert list(ours.items()) == list(expected.items())
    ours, expected = ours_and_expected("null_odds")
    assert ours == pytest.approx(expected, abs=1e-3)
    ours, expected = ours_and_expected("nbest_predictions")
    for name, [best, *_] in expected.items():
        assert ours[name][0] == pytest.approx(best, abs=1e-3)
    assert read_results(tmp_path / "eval_results.txt")["eval_exact_match"] == 1
