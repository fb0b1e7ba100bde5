"""The commands: one module or package for each, listed in `commands`.

`results` holds what several of them write, and `studies` what `ablate` and `adapt` share.
"""
