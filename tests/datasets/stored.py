"""Shards put into a store as a worker leaves them there."""

import io

from simreal_gen.datasets.shards.table import scan_headers, table_path, write_table


def upload_shard(file, path):
    data = file.read_bytes()
    write_table(table_path(path), scan_headers(io.BytesIO(data)), len(data))
    path.write_bytes(data)
