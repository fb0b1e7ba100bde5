"""Writers of a generated set in other tools' formats. `pipelines/export.py` lists them."""
