"""The runs that the tests of training share. A test that changes one works on a copy."""

import shutil

import pytest

from bert_tf.checkpoints import source
from bert_tf.cli.main import main
from tests.support import TRAJECTORY, as_flags


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """The flags of the original's trajectory, which has kept steps 10, 15 and 20."""
    flags = {**TRAJECTORY, "save_checkpoints_steps": 5, "keep_checkpoint_max": 3}
    flags["output_dir"] = tmp_path_factory.mktemp("finished")
    assert main(["run_pretraining", *as_flags(flags)]) == 0
    return flags


@pytest.fixture
def copy_of(tmp_path):
    """Copies a run, as it was at `step` if one is given, and returns the flags of the copy."""

    def copy(flags, step=None, name="copy"):
        folder = shutil.copytree(flags["output_dir"], tmp_path / name)
        if step is not None:
            shutil.rmtree(folder / "model")
            for number, prefix in source.numbered_checkpoints(folder).items():
                for path in folder.glob(f"{prefix.name}.*") if number > step else ():
                    path.unlink()
        return {**flags, "output_dir": folder}

    return copy
