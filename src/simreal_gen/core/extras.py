"""How to add an extra to this installation."""

import json
from importlib.metadata import distribution


def install_line(extra: str) -> str:
    """A sentence with the command, which takes the package from where pip got it before."""
    source = json.loads(distribution("simreal-gen").read_text("direct_url.json") or "{}")
    if vcs := source.get("vcs_info"):
        url = f"{vcs['vcs']}+{source['url']}@{vcs['commit_id']}"
    elif "archive_info" in source:
        url = source["url"]
    else:
        return f'In the project\'s folder, run: pip install ".[{extra}]"'
    return f'Run: pip install "simreal-gen[{extra}] @ {url}"'
