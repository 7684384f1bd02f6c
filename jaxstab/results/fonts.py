"""PDFs without Type 3 fonts, which publishers refuse and matplotlib embeds by default.

Its setting for this is global. Changed for good, it would garble the earlier pages of any PDF that
is still open, since a file's fonts are written when it is closed.
"""

import functools
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.patheffects import Normal
from matplotlib.text import Text


def avoid_type_3(figure: Any) -> None:
    """However this figure is saved from now on."""
    figure = figure.figure  # the whole, if it is a subfigure
    if not any(isinstance(each, _Outlines) for each in figure.artists):
        figure.add_artist(_Outlines()).set(zorder=-float("inf"), in_layout=False)
        figure.savefig = functools.partial(_save, figure)


def _save(figure: Figure, fname: Any, **options: Any) -> None:
    """With TrueType fonts, where the file is closed within this call."""
    settings: Any = {} if isinstance(fname, PdfPages) else {"pdf.fonttype": 42, "ps.fonttype": 42}
    with matplotlib.rc_context(settings):
        type(figure).savefig(figure, fname, **options)


class _Outlines(Artist):
    """Is drawn first. Where the text would still get a Type 3 font, it is drawn as shapes."""

    def draw(self, renderer: Any) -> None:
        figure: Any = self.figure
        is_pdf = figure.canvas.get_default_filetype() == "pdf"
        wanted = is_pdf and matplotlib.rcParams["pdf.fonttype"] == 3
        for text in figure.findobj(Text):
            if all(isinstance(each, _Outline) for each in text.get_path_effects()):
                text.set_path_effects([_Outline()] if wanted else [])


class _Outline(Normal):
    """Text with any path effect is drawn as shapes."""
