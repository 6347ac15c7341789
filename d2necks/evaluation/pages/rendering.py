"""From a template and its values to a page, and from pictures to addresses that hold them."""

import base64
import io
import math
from typing import Any

import jinja2
from markupsafe import Markup
from PIL import Image

from d2necks.evaluation.tables import visible


def data_address(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def picture_address(picture: Image.Image, kind: str = "jpeg") -> str:
    stream = io.BytesIO()
    picture.save(stream, kind, quality=85)
    return data_address(stream.getvalue(), kind)


def _figure(value: float, places: int = 1) -> str:
    return "\N{EN DASH}" if math.isnan(value) else f"{value:.{places}f}"


def _shown(value: Any) -> Any:
    return visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def render(template: str, **values: Any) -> bytes:
    """Every value is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["figure"] = _figure
    return environment.get_template(template).render(values).encode()
