from pathlib import Path

import topklab


def test_the_docs_table_is_the_registrys():
    assert repr(topklab.variants()) in (Path(__file__).parents[1] / "docs" / "variants.md").read_text()
