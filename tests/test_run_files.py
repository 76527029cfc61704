"""A run's file shows when it is damaged, and its manifest names the driver."""

import random
import subprocess
from pathlib import Path
from unittest import mock

import pandas as pd
import pyarrow.parquet as pq
import pytest

from topklab.lab.bench import manifest
from topklab.lab.bench.runs import Run

RELEASED = Path(__file__).parent / "released" / "1b86cb3" / "run.parquet"


@pytest.fixture
def saved(tmp_path):
    Run.load(RELEASED).save(tmp_path / "run.parquet")
    return tmp_path / "run.parquet"


def flipped(content, bit, folder):
    damaged = bytearray(content)
    damaged[bit // 8] ^= 1 << bit % 8
    (folder / "damaged.parquet").write_bytes(damaged)
    return folder / "damaged.parquet"


def test_a_flipped_bit_anywhere_is_a_clear_error(saved, tmp_path):
    content = saved.read_bytes()
    key = content.index(b"topklab.checksum")
    around_the_digest = range(8 * key, 8 * (key + 100))
    for bit in [*random.Random(0).sample(range(8 * len(content)), 1000), *around_the_digest]:
        with pytest.raises(ValueError, match=r"damaged\.parquet is damaged"):
            Run.load(flipped(content, bit, tmp_path))


def test_a_file_that_was_cut_short_is_a_clear_error(saved):
    saved.write_bytes(saved.read_bytes()[:-20])
    with pytest.raises(ValueError, match="is damaged"):
        Run.load(saved)


def test_damage_to_a_file_without_checksums_raises_nothing_but_value_error(tmp_path):
    content, refused = RELEASED.read_bytes(), 0
    for bit in random.Random(0).sample(range(8 * len(content)), 300):
        try:
            Run.load(flipped(content, bit, tmp_path))
        except ValueError as error:
            assert "damaged.parquet" in str(error)
            refused += 1
    assert refused


def test_other_readers_can_verify_the_pages(saved, tmp_path):
    column = pq.read_metadata(saved).row_group(0).column(17)
    last_byte = (column.dictionary_page_offset or column.data_page_offset) + column.total_compressed_size - 1
    with pytest.raises(OSError, match="checksum"):
        pq.read_table(flipped(saved.read_bytes(), 8 * last_byte, tmp_path), page_checksum_verification=True)


def test_a_saved_run_and_its_copies_by_pandas_and_pyarrow_load_whole(saved, tmp_path):
    pd.read_parquet(saved).to_parquet(tmp_path / "pandas")
    pq.write_table(pq.read_table(saved), tmp_path / "pyarrow")
    original = Run.load(RELEASED)
    for path in (saved, tmp_path / "pandas", tmp_path / "pyarrow"):
        run = Run.load(path)
        assert run.samples.equals(original.samples) and run.manifest == original.manifest


def test_the_driver_version_comes_from_nvidia_smi():
    with mock.patch.object(subprocess, "run", return_value=mock.Mock(stdout="580.65.06\n580.65.06\n")):
        assert manifest.driver_version() == "580.65.06"
    with mock.patch.object(subprocess, "run", side_effect=FileNotFoundError):
        assert manifest.driver_version() == "unknown"
