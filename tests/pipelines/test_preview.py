import re
import shutil

import pytest

import simreal_gen
from simreal_gen.datasets.shards.reader import read_samples

pytestmark = pytest.mark.slow


def test_the_gallery_is_self_contained_and_names_stay_text(reference, tmp_path):
    page = simreal_gen.preview(data=reference, out=tmp_path / "new" / "a.html", n=3).out.read_text()
    links = re.findall(r'(?:src|href)="([^"]*)', page)
    assert all(link.startswith(("data:", "#")) for link in links)
    assert sum(link.startswith("data:image") for link in links) == 3 * 3
    assert "cône &lt;b&gt;" in page and "cône <b>" not in page


def test_the_statistics_count_the_stored_labels(reference):
    instances = [
        (pose["obj_id"], info["visib_fract"])
        for sample in read_samples(reference)
        for pose, info in zip(sample.json("gt"), sample.json("gt_info"), strict=True)
    ]
    shares = [share for obj_id, share in instances if obj_id == 2]
    row = r'm6\.v2</td>\s*<td class="number">(\d+)</td><td class="number">(\d+)'
    shown = re.search(row, (reference / "preview.html").read_text()).groups()
    assert shown == (str(len(shares)), str(sum(share >= 0.1 for share in shares)))


def test_only_our_own_page_is_replaced(reference, tmp_path):
    shutil.copy(reference / "preview.html", tmp_path)
    assert simreal_gen.preview(data=reference, out=tmp_path, n=1).out.name == "preview.html"
    (tmp_path / "preview.html").write_text("mine")
    with pytest.raises(simreal_gen.SimrealError, match="did not write it"):
        simreal_gen.preview(data=reference, out=tmp_path)
    assert (tmp_path / "preview.html").read_text() == "mine"
