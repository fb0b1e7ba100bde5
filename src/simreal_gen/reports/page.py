"""Self-contained HTML pages. Templates lie in `templates/` and extend `base.html`."""

import base64
from typing import Any

import cv2
import jinja2
import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.storage import AnyPath, locate
from simreal_gen.core.storage.outputs import PAGE_MARK, write_output


def write_page(path: AnyPath, template_name: str, **context: Any) -> None:
    """Fill a template, escaping all text. Replaces only a page that simreal-gen wrote."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("simreal_gen.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template(template_name).render(**context)
    write_output(locate(path), page.encode(errors="replace"), PAGE_MARK)


def image_uri(rgb: Array, quality: int = 85) -> str:
    """Encode a uint8 image as a `data:` URI: JPEG for mono and RGB, PNG for RGBA."""
    pixels = np.ascontiguousarray(rgb)
    if pixels.ndim == 3 and pixels.shape[2] == 4:
        kind, options = "png", [cv2.IMWRITE_PNG_COMPRESSION, 6]
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGBA2BGRA)
    else:
        kind, options = "jpeg", [cv2.IMWRITE_JPEG_QUALITY, quality]
        pixels = pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    data = cv2.imencode(f".{kind}", pixels, options)[1].tobytes()
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def small_image_uri(rgb: Array, side: int, quality: int = 85) -> str:
    """Encode an image as a `data:` URI, shrunk to at most `side` pixels."""
    scale = min(side / max(rgb.shape), 1.0)
    return image_uri(
        cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA), quality
    )
