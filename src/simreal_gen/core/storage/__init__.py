"""Files on a local disk or in an object store, such as s3://bucket/prefix.

`locate` turns a user's text into a `Location`: a `Path`, or a `StorePath`, which has the common
methods of one (`/`, `name`, `exists`, `glob`, `open`, `read_bytes`, `mkdir`, `unlink`, ...). The
functions here take either. A missing file is a `FileNotFoundError` in both; any other failure of
a store is retried and then becomes a `StoreError`.
"""

# ruff: noqa: F401
from simreal_gen.core.storage.client import StoreError
from simreal_gen.core.storage.location import (
    AnyPath,
    Location,
    StorePath,
    copy_file,
    file_size,
    free_bytes,
    is_url,
    list_folder,
    local_copy,
    local_folder,
    locate,
    read_range,
    refuse_ray_working_dir,
    write_file,
)
