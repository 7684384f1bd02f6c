"""Self-contained HTML pages: no script, and nothing fetched from elsewhere."""

import base64
import functools
import io
from typing import TYPE_CHECKING, Any

import jinja2

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def render(template: str, **context: Any) -> str:
    """A page from `templates/`. Every value is escaped, so users' text stays text."""
    return _templates().get_template(template).render(context)


def embedded(figure: "Figure") -> str:
    """A figure as the `src` of an image."""
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=160)
    return f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"


@functools.cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("jaxstab.results"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
