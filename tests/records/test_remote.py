"""Records in a bucket: how much is fetched, and Beam without a shared mount."""

import itertools
import uuid

import psutil
import pytest
import tensorflow as tf

from bert_tf.base import files
from bert_tf.base.remote import RemotePath
from bert_tf.pretraining_data.reading import PretrainingRecords, index_shards
from tests.support import ORACLE

COMMAND = "create_pretraining_data"
CORPUS = {"input_file": ORACLE / "corpus.txt", "vocab_file": ORACLE / "vocab.txt"}


def test_a_pass_fetches_each_byte_about_once(run, tmp_path):
    local = tmp_path / "records"
    run(COMMAND, {**CORPUS, "output_file": local, "dupe_factor": 300, "num_workers": 1})
    # It goes through TensorFlow's file systems, and the kernel counts what they read.
    remote = RemotePath(f"file://localhost{local}")
    records = PretrainingRecords(index_shards([remote], tmp_path), "input_file")
    next(records.once(1, 1))
    before = psutil.Process().io_counters().read_chars
    assert sum(len(batch["input_ids"]) for batch in records.once(500, 10**6)) == len(records)
    fetched = psutil.Process().io_counters().read_chars - before
    assert local.stat().st_size > 2e6 and 1 <= fetched / local.stat().st_size < 1.1


def test_beam_writes_to_a_bucket_through_its_own_file_system(run, tmp_path):
    pytest.importorskip("apache_beam")
    from apache_beam.io.localfilesystem import LocalFileSystem

    class Ram(LocalFileSystem):
        @classmethod
        def scheme(cls):
            return "ram"

        def create(self, path, *arguments):
            file = RemotePath(path).open("wb")
            file.raw.write(b"")  # TensorFlow makes a file at its first write.
            return file

        def open(self, path, *arguments):
            return RemotePath(path).open("rb")

        def rename(self, sources, targets):
            for source, target in zip(sources, targets, strict=True):
                tf.io.gfile.rename(source, target, overwrite=True)

        def delete(self, folders):
            for path in itertools.chain(*(tf.io.gfile.glob(f"{each}*") for each in folders)):
                tf.io.gfile.remove(path)

    bucket = files.named_path(f"ram://{uuid.uuid4().hex}")
    flags = {**CORPUS, "num_shards": 2, "eval_fraction": 0.2, "num_workers": 1}
    run(COMMAND, {**flags, "output_file": tmp_path / "records"})
    in_this_process = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"
    flags |= {"runner": "beam", "beam_runner": in_this_process}
    run(COMMAND, {**flags, "output_file": bucket / "records"})
    found, expected = (
        {path.name: path.read_bytes() for path in folder.iterdir()} for folder in (bucket, tmp_path)
    )
    assert found == expected and len(found) == 6
