"""Whole jobs. Each command is the module of its name, and `commands` lists them.

A command's few private parts stand beside it (`gap_config`, `gap_study`). Many have a subpackage:
`generation` for `run`, `ablation` for `ablate`, and `adaptation` for `adapt`.
"""
